"""The volumes behind box.private, and the one with the images of box.docker."""

import re
from collections.abc import Iterable

from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.targets.box.mounts import MountPlan, private_volume
from pibox.targets.container.lookup import containers_on
from pibox_entry.places import DOCKER_STORAGE


def create(mount_plan: MountPlan) -> None:
    """The engine would create a missing volume too, but without the label that lets pibox delete it later."""
    for name in {mount.source for mount in mount_plan.mounts() if mount.type == "volume"}:
        _create(mount_plan.workspace, name)


def create_docker_storage(workspace: Workspace) -> str:
    """Returns no name for a run, whose checks must not find the agent's images and data."""
    if workspace.is_run:
        return ""
    _create(workspace, name := private_volume(workspace, DOCKER_STORAGE))
    return name


def _create(workspace: Workspace, name: str) -> None:
    more = {labels.WORKTREE: str(workspace.folder)} if workspace.worktree else {}
    owned.create_volume(workspace.engine, labels.PRIVATE, name, str(workspace.main_folder), more)


def of_box(workspace: Workspace) -> list[str]:
    pattern = rf"{re.escape(workspace.name)}-private-[0-9a-f]{{8}}"
    return sorted(each.name for each in workspace.engine.api.volumes() if re.fullmatch(pattern, each.name))


def of_workspace(workspace: Workspace) -> list[str]:
    """Returns this box's volumes, and those that the workspace's other boxes have left behind."""
    others = (each.name for each in workspace.engine.api.volumes() if _belongs_to(workspace, each.name, each.labels))
    return sorted({*of_box(workspace), *(name for name in others if not containers_on(workspace.engine, name))})


def remove_unused(engine: Engine, names: Iterable[str]) -> list[str]:
    """Returns the volumes that were deleted."""
    return [
        name for name in names if not containers_on(engine, name) and owned.remove_volume(engine, labels.PRIVATE, name)
    ]


def remove_orphans(workspace: Workspace) -> list[str]:
    """Deletes the private folders of each worktree that is gone, once its box is gone too."""
    return remove_unused(
        workspace.engine,
        [
            each.name
            for each in workspace.engine.api.volumes()
            if _belongs_to(workspace, each.name, each.labels)
            and (worktree := each.labels.get(labels.WORKTREE))
            and workspace.machine.is_gone(worktree)
        ],
    )


def _belongs_to(workspace: Workspace, name: str, marks: dict[str, str]) -> bool:
    is_private = re.fullmatch(r"pibox-.+-private-[0-9a-f]{8}", name)
    return bool(is_private) and marks.get(labels.PRIVATE) == str(workspace.main_folder)
