"""Finds boxes on the engine, and the work that runs in them."""

import difflib
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.errors import StepFailed, Unreachable
from pibox.project.workspace import Workspace
from pibox.system.engine import ANSWER_TIME, Engine, labels, owned
from pibox.system.engine.objects import Container
from pibox.targets.box.services import work_among
from pibox.targets.container.box import Box, not_running

PAUSED_ANSWER_TIME = 5
UNLISTED = "(paused processes, which the engine cannot list)"


def find_container(engine: Engine, name: str) -> Box | None:
    """Finds any container, also one that pibox did not create."""
    found = engine.api.container(name)
    return Box(*found) if found else None


def find_box(workspace: Workspace) -> Box | None:
    box = find_container(workspace.engine, workspace.name)
    if box and labels.WORKSPACE not in box.labels:
        message = f"A container that pibox did not create has the name of this workspace's box, {box.name}."
        hint = f"pibox leaves it alone. To free the name, run: {workspace.engine.program} rename {box.name} NEW_NAME"
        raise StepFailed("name-taken", message, hint)
    return box


def existing_box(workspace: Workspace, *, running: bool = False) -> Box:
    box = find_box(workspace)
    if box is None or (running and not box.running):
        raise not_running(workspace, box)
    return box


def all_boxes(engine: Engine) -> list[Box]:
    return [Box(*each) for each in engine.api.containers(label=labels.WORKSPACE)]


def boxes_on(engine: Engine, folder: str) -> list[Box]:
    boxes = (Box(*each) for each in engine.api.containers(label=f"{labels.WORKSPACE}={folder}"))
    return [box for box in boxes if not box.is_run]


def boxes_of(workspace: Workspace) -> list[Box]:
    """Returns all boxes of the workspace, including those of its runs."""
    return [
        Box(*each) for each in workspace.engine.api.containers(label=f"{labels.PREFIX}.main={workspace.main_folder}")
    ]


def box_names(workspace: Workspace) -> list[str]:
    """Returns the names of the workspace's named boxes."""
    return sorted(filter(None, (box.label("box") for box in boxes_of(workspace) if not box.is_run)))


def similar_box(workspace: Workspace) -> str | None:
    """Returns the named box that --box may have been meant for. It may be mistyped, or be the container's name."""
    typed, names = workspace.box or "", [name for name in box_names(workspace) if name != workspace.box]
    alike = [name for name in names if sorted(name) == sorted(typed) or workspace._replace(box=name).name == typed]
    return next(iter(alike or difflib.get_close_matches(typed, names, n=1, cutoff=0.85)), None)


def places_with_data(engine: Engine) -> set[str]:
    """Returns the folder of each project that has a home or checkpoints on the engine."""
    kinds = (labels.WORKSPACE, labels.SNAPSHOTS)
    return {each.labels[kind] for each in engine.api.volumes() for kind in kinds if kind in each.labels}


def earlier_place(workspace: Workspace) -> Workspace | None:
    """Returns the project whose folder is gone, and seems to have become this one.

    A new folder often gets the inode or the name of a deleted one. So something in it must also be old enough.
    """
    gone = (Workspace(Path(each), None) for each in places_with_data(workspace.engine) if not os.path.lexists(each))
    used = {old: max(map(os.path.getmtime, old.state.iterdir()), default=0) for old in gone if old.state.exists()}
    oldest = min((each.lstat().st_mtime for each in workspace.root.iterdir()), default=math.inf) if used else 0
    likely = [old for old in sorted(used, key=lambda old: -used[old]) if oldest < used[old]]
    same = (old for old in likely if workspace.folder_id in _folder_ids(old))
    return next(same, None) or next((old for old in likely if old.root.name == workspace.root.name), None)


def _folder_ids(workspace: Workspace) -> list[str]:
    noted = [workspace.folder_id_file.read_text()] if workspace.folder_id_file.exists() else []
    return [*noted, *(box.label("folder") for box in boxes_of(workspace))]


def containers_on(engine: Engine, volume: str) -> list[Box]:
    """Returns every container that mounts the volume, running or not, except for a keeper of checkpoints."""
    return [Box(*each) for each in engine.api.containers(volume=volume) if labels.SNAPSHOTS not in each.labels]


def end_snapshot_helpers(engine: Engine, volume: str) -> None:
    """The keeper of another box keeps the volume from being deleted. That box's next command starts it again."""
    for each in engine.api.containers(volume=volume):
        with suppress(StepFailed):  # the engine may be removing it already
            owned.remove_container(engine, labels.SNAPSHOTS, each.name)


def work_in(box: Container) -> list[str]:
    """Returns the commands that someone runs in a box, or ran when it was paused."""
    if box.state == "stopped":
        return []
    if box.state == "running":
        return _lasting_work(box, ANSWER_TIME)
    if box.engine.api.is_podman():
        return [UNLISTED]
    try:
        return _lasting_work(box, PAUSED_ANSWER_TIME)
    except Unreachable as error:
        # If the pause caught a health check or another exec as it started, Docker answers only after an unpause.
        if error.code != "engine-timeout":
            raise
        return [UNLISTED]


def _lasting_work(box: Container, timeout: int) -> list[str]:
    init = "1" if box.engine.api.is_podman() else str(box.pid)  # Podman counts ids inside the container, Docker outside
    if not (first := work_among(box.engine.api.processes(box.id, timeout), init)):
        return []
    time.sleep(0.3)  # a health check comes and goes
    second = work_among(box.engine.api.processes(box.id, timeout), init)
    lasting = (command.partition("/suspendable ")[2] or command for pid, command in second.items() if pid in first)
    return list(dict.fromkeys(lasting))


def require_not_lost(workspace: Workspace, box: Box | None) -> None:
    """Refuses a box whose worktree is gone, because its agent would end up in the main folder."""
    if box and workspace.box and not workspace.worktree and box.label("workspace") != str(workspace.folder):
        message = f"The worktree of the box {workspace.box}, {box.label('workspace')}, is gone."
        raise StepFailed("worktree", message, f"First remove that box with: {advise('down')}")


def delete_container(engine: Engine, name: str) -> None:
    """With box.docker, the box's /tmp and the folder of the socket are anonymous volumes."""
    if found := owned.container(engine, labels.WORKSPACE, name):
        has_docker = bool(Box(*found).label("docker"))
        owned.remove_container(engine, labels.WORKSPACE, name, with_anonymous_volumes=has_docker)
