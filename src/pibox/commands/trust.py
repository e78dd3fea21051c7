"""`trust`."""

from pathlib import Path
from typing import NamedTuple

from pibox.core.paths import data_folder
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.container.mounts import git_watch


class Approved(NamedTuple):
    changes: list[str]
    native: list[str]  # what is new for a native install
    git: list[str]  # the git settings that had changed
    uses_native: bool
    next_workspace: Path | None  # for this folder, if the user has just accepted that its pibox.toml is gone


def approve_workspace(workspace: Workspace) -> Approved:
    project = trust.as_written(workspace)
    has_install = any(data_folder().glob("native*/install.json"))
    uses_native = has_install or any(host.native for host in project.config.hosts.values())
    return Approved(*trust.approve(project), git_watch.approve(workspace), uses_native, workspace.displaced)
