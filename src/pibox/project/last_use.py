"""What pibox remembers of the last command that acted on a workspace. The fast path imports this module."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.files import write_atomically

if TYPE_CHECKING:
    from pibox.project.workspace import Workspace


log = logging.getLogger(__name__)
OPEN_NETWORKS = ("bridge", "host")


class LastUse(NamedTuple):
    had_config: bool = False
    trusted_once: dict[str, Any] | None = None  # the grants that it ran with, if PIBOX_TRUST=1 approved them
    had_local_config: bool = False
    needs_logins: Sequence[str] = ()  # the sources that could not be fetched without the user's logins
    helper_base: str = ""  # the project's own image, if pibox's own could not be pulled for its helpers
    workspace_keys: Sequence[str] | None = None  # those that pibox.toml and pibox.local.toml had


def read(workspace: Workspace) -> LastUse:
    try:
        stored = json.loads(inputs.watch(_file(workspace)).read_bytes())
        return LastUse(**stored)
    except (OSError, ValueError, KeyError, TypeError):
        return LastUse(had_config=_is_confined(workspace))


def update(
    workspace: Workspace, keys: list[str], trusted_once: dict[str, Any] | None = None, *, by_user: bool = False
) -> None:
    """A config that has disappeared is forgotten only when the user approves that."""
    before, local = read(workspace), workspace.layer_files["local"]
    had_config = workspace.has_usual_config or (before.had_config and not by_user)
    now = before._replace(had_config=had_config, trusted_once=trusted_once, had_local_config=local.exists())
    now = now._replace(workspace_keys=keys) if trusted_once is None else now
    if before.had_local_config and not now.had_local_config:  # git ignores this file, so `git clean` deletes it
        hint = f"If an agent deleted it, find that session with: {advise('undo', '--list')}"
        log.warning("%s is gone, so the box no longer gets what it added. %s", local, hint)
    if now != before or (now.had_config and not _file(workspace).exists()):
        write_atomically(_file(workspace), json.dumps(now._asdict()).encode())


def note(workspace: Workspace, **changed: Any) -> None:
    write_atomically(_file(workspace), json.dumps(read(workspace)._replace(**changed)._asdict()).encode())


def _file(workspace: Workspace) -> Path:
    return workspace.state / "last-use.json"


def confine(grants: Mapping[str, Any]) -> bool:
    """Whether these approved keys restrict the box, as `Config.is_confined` says of a config."""
    return "seal" in grants or "box.hide" in grants or grants.get("box.network", "bridge") not in OPEN_NETWORKS


def _is_confined(workspace: Workspace) -> bool:
    """The first release kept no such record. There, an approved seal or hidden file stands for a config."""
    try:
        return confine(json.loads(workspace.approvals_file.read_bytes())["grants"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
