"""Approval of what reaches outside a container. The agent can edit pibox.toml, but not the approvals."""

import json
import os
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from pibox.config.mounts import parse_mount
from pibox.config.project import Project, load_project
from pibox.config.schema import FREE, Table
from pibox.config.sources import Folder, Git
from pibox.errors import BadInput
from pibox.lock.file import Pin, read_lock
from pibox.lock.pair import Pair
from pibox.lock.update import folder_digest
from pibox.manifest import manifest
from pibox.storage import write_atomically
from pibox.workspace import Workspace

FORMAT = 1
Grants = dict[str, Any]
Ask = Callable[[str], bool | None]  # None where there is no terminal to ask on


def approvals_file(workspace: Workspace) -> Path:
    return workspace.state / "approved.json"


def host_paths(project: Project) -> dict[str, list[Path]]:
    """The host's files and folders that each key names, with symlinks not yet followed."""
    config = project.config
    mounts = (mount.source for mount in map(parse_mount, config.box.mounts) if not mount.is_volume)
    named = {"box.mounts": list(mounts), "image.ca_certificates": config.image.ca_certificates or []}
    named |= {"box.env_file": [config.box.env_file] if config.box.env_file else []}
    named |= {"ssh.dir": [config.ssh.dir] if config.ssh.keys != "none" else [], "ssh.include": config.ssh.include}
    named |= {f"files.{destination}": [source] for destination, source in config.files.items()}
    named |= {f"hosts.{name}.ssh_config": [host.ssh_config] for name, host in config.hosts.items() if host.ssh_config}
    paths = {key: list(map(project.host_path, texts)) for key, texts in named.items() if texts}
    for name, package in config.packages.items():
        origin = package.origin
        if isinstance(origin, Folder):
            paths[f"packages.{name}.source"] = [project.host_path(origin.path)]
        elif isinstance(origin, Git) and origin.local_path:  # git gets the URL as it is written
            paths[f"packages.{name}.source"] = [origin.local_path]
    return paths


def grants(project: Project) -> Grants:
    """With each path's real place, so that swapping a folder for a link is a change."""
    found = dict(_guarded(project.config))
    for key, paths in host_paths(project).items():
        # A repository in the workspace can borrow objects from any other, so it is not "inside".
        is_repository = key.startswith("packages.") and isinstance(project.config.packages[key[9:-7]].origin, Git)
        if key in found or is_repository or not all(map(project.workspace.holds, paths)):
            found[f"{key} (on this host)"] = [os.path.realpath(path) for path in paths]
    return found


def _guarded(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in type(table).model_fields.items():
        value = getattr(table, name)
        if FREE in field.metadata:
            continue
        if isinstance(value, Table):
            yield from _guarded(value, f"{prefix}{name}.")
        elif name == "hosts":
            yield from ((f"hosts.{host}", each.model_dump(exclude_defaults=True)) for host, each in value.items())
        elif value != field.get_default(call_default_factory=True):
            yield prefix + name, table.model_dump(mode="json")[name]


def native_grants(project: Project) -> Grants:
    """With no container, all that decides which code runs is a grant."""
    config = project.config
    found: Grants = {"pi.version": config.pi.version}
    for name, package in config.packages.items():
        found[f"packages.{name}"] = package.model_dump(exclude_defaults=True, exclude={"expect"})
        if isinstance(origin := package.origin, Folder) and not package.dev:
            found[f"packages.{name} (its files)"] = folder_digest(project, name, origin)
    found |= {f"settings.{key}": value for key, value in config.settings.items()}
    found |= {f"files.{path}": file.digest for path, file in manifest(project, None)[0].files.items()}
    # A value may be a secret, and the diff is printed.
    found |= {f"box.env.{name}": sha256(value.encode()).hexdigest()[:16] for name, value in config.box.env.items()}
    found |= {f"checks[{index}].run": check.run for index, check in enumerate(config.checks) if check.run}
    return found | _pins(Pair(project).pins)


def _pins(pins: dict[str, Pin]) -> Grants:
    return {f"{name} in pibox.lock": f"{pin.label}, {pin.fingerprint[:32]}" for name, pin in pins.items()}


def _diff(old: Grants, new: Grants) -> list[str]:
    return [
        f"{sign} {key} = {json.dumps(side[key])}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
        for sign, side in (("-", old), ("+", new))
        if key in side
    ]


def _wanted(project: Project, native: bool) -> dict[str, Grants]:
    return {"grants": grants(project)} | ({"native": native_grants(project)} if native else {})


def _changes(workspace: Workspace, wanted: dict[str, Grants]) -> list[str]:
    approved = _approved(workspace)
    return [line for part, new in wanted.items() for line in _diff(approved[part], new)]


def changes(project: Project, *, native: bool = False) -> list[str]:
    """The diff from what was last approved."""
    return _changes(project.workspace, _wanted(project, native))


def approve(project: Project) -> list[str]:
    """The config as it stands, for a native install too. Gives what is new to the latter."""
    try:
        wanted = _wanted(project, native=True)
    except BadInput:  # a source or the lock cannot be read, so there is nothing to install natively yet
        wanted = _wanted(project, native=False)
    diff = _changes(project.workspace, {part: new for part, new in wanted.items() if part == "native"})
    _store(project.workspace, wanted)
    return diff


def follow_lock(workspace: Workspace, old: dict[str, Pin], new: dict[str, Pin]) -> None:
    _follow(workspace, {"native": _pins(old)}, {"native": _pins(new)})


def follow_edit(before: Project, after: Project) -> list[str]:
    """Gives the grants that were approved by this."""
    was, now = (_wanted(project, native=bool(_approved(after.workspace)["native"])) for project in (before, after))
    _follow(after.workspace, was, now)
    return _diff(was["grants"], now["grants"])


def _follow(workspace: Workspace, before: dict[str, Grants], after: dict[str, Grants]) -> None:
    """What pibox itself changes from an approved value is approved. What somebody else wrote is not."""
    approved = _approved(workspace)
    for part in (part for part in after if part == "grants" or approved[part]):
        old, new = before[part], after[part]
        moved = {
            key for key in {*old, *new} if old.get(key) != new.get(key) and approved[part].get(key) == old.get(key)
        }
        if moved:
            kept = {key: value for key, value in approved[part].items() if key not in moved}
            _store(workspace, {part: kept | {key: new[key] for key in moved if key in new}})


def require_approval(project: Project, ask: Ask, *, native: bool = False) -> None:
    if os.environ.get("PIBOX_TRUST") == "1":
        return
    if not (diff := _changes(project.workspace, wanted := _wanted(project, native))):
        return
    file = " with ".join(str(layer.file) for layer in project.layers) or project.workspace.root
    heading = f"{file} changes what the box may reach outside itself:"
    if native:
        heading = f"A native install runs what {file} names with your own rights, and no container. This is new to it:"
    message = "\n  ".join([heading, *diff])
    if not ask(f"{message}\nApprove?") or _wanted(project, native) != wanted:
        raise BadInput("not-approved", message, "Nothing was changed. To approve this, run: pibox trust")
    _store(project.workspace, wanted)


def approved_project(workspace: Workspace, ask: Ask, *, native: bool = False) -> Project:
    project = load_project(workspace)
    if workspace.config_file is None and (old := read_lock(workspace.lock_file)) and old.packages:
        message = f"{workspace.lock_file} pins packages, and there is no pibox.toml beside it. Nothing was changed."
        raise BadInput("config-missing", message, "Put pibox.toml back. For a box with pi alone, remove pibox.lock.")
    require_approval(project, ask, native=native)
    return project


def _store(workspace: Workspace, parts: dict[str, Grants]) -> None:
    content = {"format": FORMAT, "workspace": str(workspace.root), **_approved(workspace), **parts}
    write_atomically(approvals_file(workspace), json.dumps(content, indent=2).encode())


def _approved(workspace: Workspace) -> dict[str, Grants]:
    file = approvals_file(workspace)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox, or remove the file.")
        return {"grants": dict(stored["grants"]), "native": dict(stored.get("native", {}))}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {"grants": {}, "native": {}}
