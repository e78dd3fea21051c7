"""`down` and `uninstall`. Neither reads the config, so a broken config never keeps a box running."""

from pibox.box.lookup import find_box
from pibox.box.state import Box
from pibox.box.switch import remove_box
from pibox.errors import BadInput
from pibox.kinds import target_of
from pibox.pinning import changing
from pibox.target import Report
from pibox.workspace import Workspace


def require_one_box(workspace: Workspace) -> None:
    """`--host all` means every host, so someone may expect the same of `--box all`."""
    if workspace.box == "all" and not find_box(workspace):
        hint = "Nothing was removed. `pibox list` shows the boxes. Run `pibox down --box NAME` for each."
        raise BadInput("usage", "--box takes the name of one box, and no box is named all.", hint)


def down(workspace: Workspace) -> Box | None:
    with changing(workspace):
        return remove_box(workspace)


def uninstall(workspace: Workspace, *, dry_run: bool) -> Report | None:
    with changing(workspace):
        return target_of(workspace).remove(dry_run=dry_run)
