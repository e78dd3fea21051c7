"""The user's approval of config that reaches outside a box. The agent can edit pibox.toml, but not the approvals."""

import json
from collections.abc import Callable
from hashlib import sha256

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.core.paths import data_folder
from pibox.project.config.project import Project, load_project
from pibox.project.lock.file import read_lock
from pibox.project.trust.grants import Grants, grants, native_grants
from pibox.project.workspace import Workspace

FORMAT = 1
Ask = Callable[[str], bool | None]  # returns None if there is no terminal to ask on


def _diff(old: Grants, new: Grants) -> list[str]:
    return [
        f"{sign} {key} = {json.dumps(side[key])}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
        for sign, side in (("-", old), ("+", new))
        if key in side
    ]


def keys_in(diff: list[str]) -> list[str]:
    """Returns the config keys that a diff names. All pins count as one, pibox.lock."""
    return list(dict.fromkeys("pibox.lock" if " in pibox.lock = " in line else line.split()[1] for line in diff))


def _wanted(project: Project, native: bool) -> dict[str, Grants]:
    return {"grants": grants(project) | _nesting(project)} | ({"native": native_grants(project)} if native else {})


def _nesting(project: Project) -> Grants:
    """Makes a workspace inside a restricted one need approval, because the agent could have written its config."""
    root = project.workspace.root
    above = (each for each in root.parents if {"seal", "box.hide"} & set(_approved(Workspace(each, None))["grants"]))
    outer = next(above, None) or next(
        (each for each in root.parents if each == (data_folder() / "worktrees").resolve()), None
    )
    text = json.dumps([layer.text for layer in project.layers if layer.name != "personal"])
    return {f"a workspace of its own inside {outer}": sha256(text.encode()).hexdigest()[:16]} if outer else {}


def _changes(workspace: Workspace, wanted: dict[str, Grants]) -> list[str]:
    approved = _approved(workspace)
    return [line for part, new in wanted.items() for line in _diff(approved[part], new)]


def changes(project: Project, *, native: bool = False) -> list[str]:
    """Returns the difference from what was last approved."""
    return _changes(project.workspace, _wanted(project, native))


def is_approved(project: Project) -> bool:
    return inputs.variable("PIBOX_TRUST") == "1" or not changes(project)


def approve(project: Project) -> list[str]:
    """Approves the current config, also for native installs. Returns what is new for those."""
    try:
        wanted = _wanted(project, native=True)
    except BadInput:  # a source or the lock cannot be read, so there is nothing to install natively yet
        wanted = _wanted(project, native=False)
    diff = _changes(project.workspace, {part: new for part, new in wanted.items() if part == "native"})
    _store(project.workspace, wanted)
    return diff


def follow_lock(project: Project, old: Grants, new: Grants) -> None:
    parts = ["native", *(["grants"] if project.config.is_confined else [])]
    _follow(project.workspace, dict.fromkeys(parts, old), dict.fromkeys(parts, new))


def follow_edit(before: Project, after: Project) -> list[str]:
    """Approves an edit that pibox itself made, and returns the grants that it changed."""
    was, now = (_wanted(project, native=bool(_approved(after.workspace)["native"])) for project in (before, after))
    _follow(after.workspace, was, now)
    return _diff(was["grants"], now["grants"])


def _follow(workspace: Workspace, before: dict[str, Grants], after: dict[str, Grants]) -> None:
    """Carries approvals over pibox's own changes. A value that was not approved before stays unapproved."""
    approved = _approved(workspace)
    for part in (part for part in after if part == "grants" or approved[part]):
        old, new = before[part], after[part]
        moved = {
            key for key in {*old, *new} if old.get(key) != new.get(key) and approved[part].get(key) == old.get(key)
        }
        moved |= {key for key in old if key not in new and key.startswith("packages.")}  # whatever it had become
        if moved:
            kept = {key: value for key, value in approved[part].items() if key not in moved}
            _store(workspace, {part: kept | {key: new[key] for key in moved if key in new}})


def require_approval(project: Project, ask: Ask, *, native: bool = False) -> None:
    if inputs.variable("PIBOX_TRUST") == "1":
        return
    if not (diff := _changes(project.workspace, wanted := _wanted(project, native))):
        return
    file = " with ".join(str(layer.file) for layer in project.layers) or project.workspace.root
    heading = f"{file} changes what the box can access:"
    if native:
        heading = (
            f"With no container, everything that {file} names runs with your own permissions. You have not "
            "approved this yet:"
        )
    message = "\n  ".join([heading, *diff])
    if not ask(f"{message}\nApprove?") or _wanted(project, native) != wanted:
        raise BadInput("not-approved", message, "Nothing was changed. To approve this, run: pibox trust")
    _store(project.workspace, wanted)


def approved_project(workspace: Workspace, ask: Ask) -> Project:
    project = load_project(workspace)
    if workspace.native:
        project.require_native()
    if workspace.config_file is None and (old := read_lock(workspace.lock_file)) and old.packages:
        message = f"{workspace.lock_file} pins packages, but there is no pibox.toml next to it. Nothing was changed."
        raise BadInput(
            "config-missing", message, "Restore pibox.toml. If you want pi with no packages, delete pibox.lock."
        )
    require_approval(project, ask, native=workspace.native)
    return project


def _store(workspace: Workspace, parts: dict[str, Grants]) -> None:
    content = {"format": FORMAT, "workspace": str(workspace.root), **_approved(workspace), **parts}
    write_atomically(workspace.approvals_file, json.dumps(content, indent=2).encode())


def _approved(workspace: Workspace) -> dict[str, Grants]:
    file = inputs.watch(workspace.approvals_file)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox, or remove the file.")
        return {"grants": dict(stored["grants"]), "native": dict(stored.get("native", {}))}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {"grants": {}, "native": {}}
