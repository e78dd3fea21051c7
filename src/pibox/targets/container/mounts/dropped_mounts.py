"""Notices an engine that drops the mounts inside the workspace just after a box has started.

Docker Desktop does so with its Docker VMM. A new box would lose them again, so pibox stops and names the setting.
"""

import time
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace
from pibox.targets.container.box import Box
from pibox.targets.container.mounts import workspace_mounts

SETTLING_TIME = 2.5  # reports have the mounts go after about a second
REMEDY = (
    "Docker Desktop does this with Docker VMM. In its Settings > General > Virtual Machine Options, choose "
    "Apple Virtualization framework."
)


def require_kept(workspace: Workspace, box: Box, *, lost_before: bool) -> None:
    """Call this right after a start. It waits only on Docker Desktop, or if the last box had lost a mount too."""
    if workspace_mounts.nested_mounts(box) and (lost_before or workspace.engine.info.is_docker_desktop):
        time.sleep(SETTLING_TIME)
    if workspace_mounts.missing_mounts(box):
        write_atomically(_record(workspace), box.run_id.encode())
        require_not_dropped(workspace, box)


def require_not_dropped(workspace: Workspace, box: Box) -> None:
    """Refuses a box that lost its mounts at its start, until it has been restarted or replaced."""
    record = _record(workspace)
    if record.exists() and record.read_text() == box.run_id and (paths := workspace_mounts.missing_mounts(box)):
        message = (
            f"The engine dropped the mount at {', '.join(paths[:3])} just after the box started. pibox needs "
            "such mounts to keep git's hooks read-only, and for box.private and box.hide. So it runs no "
            "command in this box."
        )
        raise StepFailed("mounts-dropped", message, f"{REMEDY} Then run: {advise('recreate')}")


def _record(workspace: Workspace) -> Path:
    return workspace.box_state / "dropped-mounts"
