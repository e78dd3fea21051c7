"""`trust`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pibox.core.paths import data_folder
from pibox.project import trust
from pibox.project.trust.approvals import Difference
from pibox.project.workspace import Workspace
from pibox.targets.container import guard_report
from pibox.targets.container.guard_report import SetAside


class Approved(NamedTuple):
    changes: list[Difference]
    native: list[Difference]  # what is new for a native install
    logins: list[Difference]  # the sources that may now be fetched with the user's logins
    git: list[SetAside]  # the git settings and hooks that were brought back
    still_aside: list[SetAside]
    uses_native: bool
    next_workspace: Path | None  # for this folder, if the user has just accepted that its pibox.toml is gone


def approve_workspace(workspace: Workspace, ask: Callable[[SetAside], bool | None]) -> Approved:
    """`ask` returns None if there is no terminal."""
    project = trust.as_written(workspace)
    has_install = any(data_folder().glob("native*/install.json"))
    uses_native = has_install or any(host.native for host in project.config.hosts.values())
    changes, native, logins = trust.approve(project)
    waiting = guard_report.waiting(workspace)
    # Someone who came to approve the config must not get the agent's git settings along with it.
    chosen = [each for each in waiting if (not (changes or logins) if (answer := ask(each)) is None else answer)]
    if chosen:
        guard_report.approve(chosen)
    left = [each for each in waiting if each not in chosen]
    return Approved(changes, native, logins, chosen, left, uses_native, workspace.displaced)
