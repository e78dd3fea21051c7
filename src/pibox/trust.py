"""Approval of the keys that reach outside the container. The agent can edit pibox.toml, but not the approvals."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pibox.config.mounts import parse_mount
from pibox.config.project import Project
from pibox.config.schema import FREE, Table
from pibox.config.sources import Folder, Git
from pibox.errors import BadInput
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
    named |= {"ssh.dir": [config.ssh.dir] if config.ssh.keys != "none" else [], "ssh.include": config.ssh.include}
    named |= {f"files.{destination}": [source] for destination, source in config.files.items()}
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
        elif value != field.get_default(call_default_factory=True):
            yield prefix + name, table.model_dump(mode="json")[name]


def changes(project: Project) -> list[str]:
    """The diff from what was last approved."""
    old, new = _approved(project.workspace), grants(project)
    return [
        f"{sign} {key} = {json.dumps(side[key])}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
        for sign, side in (("-", old), ("+", new))
        if key in side
    ]


def approve(project: Project) -> None:
    content = {"format": FORMAT, "workspace": str(project.workspace.root), "grants": grants(project)}
    write_atomically(approvals_file(project.workspace), json.dumps(content, indent=2).encode())


def require_approval(project: Project, ask: Ask) -> None:
    diff = changes(project)
    if not diff or os.environ.get("PIBOX_TRUST") == "1":
        return
    file = project.workspace.config_file or project.workspace.root
    message = "\n  ".join([f"{file} changes what the box may reach outside itself:", *diff])
    if not ask(f"{message}\nApprove?") or changes(project) != diff:
        raise BadInput("not-approved", message, "Nothing was changed. To approve this, run: pibox trust")
    approve(project)


def _approved(workspace: Workspace) -> Grants:
    file = approvals_file(workspace)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox, or remove the file.")
        return dict(stored["grants"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
