"""`down` and `uninstall`. Neither reads the config, so a broken config never keeps a box running."""

from pibox.commands.turn import turn
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api
from pibox.targets import snapshot_state
from pibox.targets.container import snapshots
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import find_box
from pibox.targets.container.replacement import remove_box
from pibox.targets.container.volume import private
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Report


def require_one_box(workspace: Workspace) -> None:
    """`--host all` means every host, so someone may expect the same of `--box all`."""
    if workspace.box == "all" and not find_box(workspace):
        hint = "Nothing was removed. `pibox list` shows the boxes. Run `pibox down --box NAME` for each."
        raise BadInput("usage", "--box takes the name of one box, and no box is named all.", hint)


def down(workspace: Workspace, *, with_private: bool) -> tuple[Box | None, list[str], list[str]]:
    """Returns the box that was removed, its private volumes that were deleted, and those that are kept."""
    with turn(workspace):
        box = remove_box(workspace)
        deleted = private.remove_unused(private.of_box(workspace)) if with_private else []
        return box, deleted + private.remove_orphans(workspace), private.of_box(workspace)


def has_snapshots(workspace: Workspace) -> bool:
    return docker_api.volume(snapshots.volume_of(workspace)) is not None


def delete_snapshots(workspace: Workspace) -> str | None:
    with turn(workspace):
        for file in workspace._replace(box=None).box_state.rglob(snapshot_state.HELPER_FILE):
            file.unlink()  # or the next pi would have the engine create the volume, without pibox's label
        return snapshots.delete(workspace)


def uninstall(workspace: Workspace, *, dry_run: bool) -> Report | None:
    if dry_run:
        return target_of(workspace).remove(dry_run=True)
    with turn(workspace) as (target, _):
        return target.remove(dry_run=False)
