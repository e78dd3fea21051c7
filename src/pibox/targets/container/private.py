"""The volumes behind box.private."""

import re
from collections.abc import Iterable

from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.targets.box.mounts import MountPlan
from pibox.targets.container.lookup import containers_on


def create(mount_plan: MountPlan) -> None:
    """The engine would create a missing volume too, but without the label that lets pibox delete it later."""
    workspace = mount_plan.workspace
    more = {labels.WORKTREE: str(workspace.folder)} if workspace.worktree else {}
    for name in {mount.source for mount in mount_plan.mounts() if mount.type == "volume"}:
        owned.create_volume(mount_plan.workspace.engine, labels.PRIVATE, name, str(workspace.main_folder), more)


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
