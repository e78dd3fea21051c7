"""`down` and `uninstall`. Neither reads the config, so a broken config never keeps a box running."""

from pibox.core.errors import BadInput
from pibox.project.lock.pinning import workspace_mutex
from pibox.project.workspace import Workspace
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import find_box
from pibox.targets.container.replacement import remove_box
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Report


def require_one_box(workspace: Workspace) -> None:
    """`--host all` means every host, so someone may expect the same of `--box all`."""
    if workspace.box == "all" and not find_box(workspace):
        hint = "Nothing was removed. `pibox list` shows the boxes. Run `pibox down --box NAME` for each."
        raise BadInput("usage", "--box takes the name of one box, and no box is named all.", hint)


def down(workspace: Workspace) -> Box | None:
    with workspace_mutex(workspace):
        return remove_box(workspace)


def uninstall(workspace: Workspace, *, dry_run: bool) -> Report | None:
    with workspace_mutex(workspace):
        return target_of(workspace).remove(dry_run=dry_run)
