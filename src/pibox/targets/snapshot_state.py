"""What this machine remembers about a box's checkpoints. No box can write it."""

import json
from contextlib import suppress
from pathlib import Path

from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace
from pibox_entry.snapshots.scope import Scope


def remembered_scope(workspace: Workspace) -> Scope | None:
    """With it, `undo` needs no config. Another box on the same folder shares the checkpoints, so it counts too."""
    for file in (_file(workspace), _file(workspace).with_suffix(".old")):
        with suppress(OSError, ValueError, TypeError):
            return Scope(*json.loads(file.read_bytes())[0])
    return None


def remember(workspace: Workspace, scope: Scope) -> None:
    """A git folder is remembered after the agent has destroyed it, because older checkpoints hold it."""
    last = remembered_scope(workspace)
    if last and not scope.git_folder:
        scope = scope._replace(git_folder=last.git_folder)
    if json.dumps(scope) != json.dumps(last):
        write_atomically(_file(workspace), json.dumps([scope]).encode())


def forget_everywhere(workspace: Workspace) -> None:
    """Forgets it for each of the workspace's boxes on the current machine."""
    folder = workspace._replace(box=None).box_state
    for file in (*folder.glob("snapshots.*"), *folder.glob("boxes/*/snapshots.*")):
        file.unlink()


def _file(workspace: Workspace) -> Path:
    return (workspace if workspace.worktree else workspace._replace(box=None)).box_state / "snapshots.json"
