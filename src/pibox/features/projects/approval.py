"""`trust` and `config`: shows the config, and approves it."""

import json
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.paths import has_native_install
from pibox.project import trust
from pibox.project.config.editing import inline
from pibox.project.config.layer import EARLIER, merged
from pibox.project.config.lines import dotted
from pibox.project.config.project import Project
from pibox.project.config.values import looks_secret
from pibox.project.trust.approvals import Difference, described, keys_in
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.targets.box import guard_report
from pibox.targets.box.guard_report import SetAside
from pibox_entry.guard.aside import SUFFIX
from pibox_entry.key_paths import ABSENT, KeyPath, leaves, value_at
from pibox_entry.urls import without_login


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
    has_install = has_native_install()
    uses_native = has_install or any(host.native for host in project.config.hosts.values())
    changes, native, logins = trust.approve(project)
    waiting = guard_report.waiting(workspace)
    # Someone who came to approve the config must not get the agent's git settings along with it.
    chosen = [each for each in waiting if (not (changes or logins) if (answer := ask(each)) is None else answer)]
    if chosen:
        guard_report.approve(chosen)
    left = [each for each in waiting if each not in chosen]
    return Approved(changes, native, logins, chosen, left, uses_native, workspace.displaced)


def config_result(project: Project) -> Result:
    values = list(_values(project))
    layers = [
        {"name": name, "file": str(file), "exists": any(layer.name == name for layer in project.layers)}
        for name, file in project.workspace.layer_files.items()
    ]
    lines = [f"# {each['name']:<9}{each['file']}{'' if each['exists'] else ' (absent)'}" for each in layers]
    pairs = [
        (f"{each['key']} = {inline(each['value'])}", each["variable"] or " + ".join(each["layers"])) for each in values
    ]
    width = max((len(text) for text, _ in pairs if len(text) < 70), default=0)
    lines += ["", *(f"{text:<{width}}  # {layer}" for text, layer in pairs)]
    return Result(printable("\n".join(lines)), {"layers": layers, "values": values})


def _values(project: Project) -> Iterator[dict[str, Any]]:
    """Yields each value with its layer. A default is left out if it is empty."""
    overrides = {("image", "base"): ("PIBOX_BASE", project.base)}
    overrides["image", "network"] = "PIBOX_BUILD_NETWORK", project.build_network
    for path, written in leaves(project.config.model_dump(mode="json", exclude_none=True)):
        names, variable = _layers_giving(project, path) or ["default"], None
        value = "***" if path[-2:-1] == ("env",) and looks_secret(path[-1], written) else written
        if path in overrides and os.environ.get(overrides[path][0]):
            names, (variable, value) = ["environment"], overrides[path]
        if names != ["default"] or (value and path[0] not in ("packages", "hosts", "clusters")):
            yield {"key": dotted(path), "value": value, "layer": names[-1], "layers": names, "variable": variable}


def _layers_giving(project: Project, path: KeyPath) -> list[str]:
    """Returns the names of the layers that a value comes from. Only an array can come from several."""
    names: list[str] = []
    for layer in project.layers:
        if value_at(merged([layer.content]), path) is not ABSENT:
            own = value_at(layer.content, path)
            adds_up = isinstance(own, list) and (EARLIER in own or path == ("box", "hide"))
            names = [*names, layer.name] if adds_up else [layer.name]
    return names


def _aside_line(found: SetAside) -> str:
    change, where = found.change, f" on {found.host}" if found.host else ""
    if change.key:
        return f"{found.name}{where}: {json.dumps(without_login(change.value))}"
    return f"{found.name}{where}, which was moved to {posixpath.basename(change.file)}{SUFFIX}"


def bring_back_question(found: SetAside) -> str:
    heading = "pibox has set this aside, because the agent may have written it:"
    return f"{heading}\n  {_aside_line(found)}\nLet git outside the box use it?"


def approval_result(approved: Approved) -> Result:
    lines = ["\n  ".join(["Approved:", *described(approved.changes)])] if approved.changes else []
    if approved.changes:
        lines.append("A running box gets these changes with its next `up`, `pi`, `shell` or `exec`.")
    if approved.logins:
        lines.append("\n  ".join(["Approved these sources:", *map(str, approved.logins)]))
    if approved.native and approved.uses_native:
        lines.append(f"Approved for native installs: {', '.join(keys_in(approved.native))}")
    if approved.git:
        lines.append(
            "\n  ".join(["Brought back, so git outside the box now uses it:", *map(_aside_line, approved.git)])
        )
    if any(each.host for each in approved.git):
        lines.append("A host gets that with its next `up`, `pi`, `shell` or `exec`.")
    if approved.still_aside:
        lines.append("\n  ".join(["Still set aside:", *map(_aside_line, approved.still_aside)]))
        lines.append("To bring that back, run `pibox trust` again. To drop it, delete pibox's comment or the file.")
    if approved.next_workspace:
        lines.append(
            f"pibox goes on without that pibox.toml. A box started here works on all of {approved.next_workspace}."
        )
    parts = {"changes": approved.changes, "native": approved.native, "logins": approved.logins}
    fields = {name: list(map(str, part)) for name, part in parts.items()}
    fields["git"] = [each.name for each in approved.git]
    return Result(printable("\n".join(lines)) or "The config is approved.", fields)
