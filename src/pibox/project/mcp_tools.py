"""Remembers the tools that a box's MCP servers have listed.

They are not in the lock, because mcp.json is on the home volume, and so belongs to one user and one box.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace

NAME, FORMAT = "mcp-tools.json", 1


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / ("native" if workspace.native else "") / NAME


def remembered(workspace: Workspace) -> dict[str, list[str]]:
    try:
        stored = json.loads(_file(workspace).read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{_file(workspace)} is from a newer pibox.", "Upgrade pibox.")
        return dict(stored["servers"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def remember(workspace: Workspace, servers: Iterable[dict[str, Any]]) -> None:
    """A tool that is gone stays in the list, so that each verify says so."""
    old = remembered(workspace)
    new = old | {
        each["name"]: sorted({*old.get(each["name"], ()), *each["tools"]}) for each in servers if each["tools"]
    }
    if new != old:
        write_atomically(_file(workspace), json.dumps({"format": FORMAT, "servers": new}).encode())


def forget(workspace: Workspace) -> None:
    """It is for all boxes of the workspace, as the lock is."""
    for file in list(workspace.state.rglob(NAME)):
        file.unlink(missing_ok=True)
