"""`down` and `uninstall`. A broken config never keeps a box running."""

from pibox.commands.home import storage_of
from pibox.commands.mutex import box_mutex, machine_box_mutex
from pibox.commands.runs.records import Records, Run
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.project.trust import Ask, approved_project, last_approved
from pibox.project.workspace import Workspace
from pibox.targets import snapshot_state
from pibox.targets.container import snapshots
from pibox.targets.container.lookup import find_box
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import Report
from pibox.targets.storage import Removed


def require_one_box(workspace: Workspace) -> None:
    """`--host all` means every host, so someone may expect the same of `--box all`."""
    if workspace.box == "all" and not find_box(workspace):
        hint = "Nothing was removed. `pibox list` shows the boxes. Run `pibox down --box NAME` for each."
        raise BadInput("usage", "--box takes the name of one box, and no box is named all.", hint)


def down(workspace: Workspace, *, with_private: bool) -> Removed:
    with box_mutex(workspace):
        return storage_of(workspace).remove_box(last_approved(workspace), with_private=with_private)


def down_with_volumes(workspace: Workspace, ask: Ask) -> Removed:
    with box_mutex(workspace):
        storage = storage_of(workspace)
        if work := storage.work():
            busy = f"The box is busy with `{work[0][:80]}`."
            if not ask(f"{busy} End that, and delete the box's volumes?"):
                hint = f"Wait for that work, or first end it with: {advise('down')}"
                raise StepFailed("volume-busy", busy, hint, unchanged=True)
        return storage.remove_with_volumes(
            approved_project(workspace, ask) if workspace.cluster else last_approved(workspace)
        )


def runs_with_volumes(workspace: Workspace) -> list[Run]:
    place = workspace.selection._replace(box=None)
    return [
        run for run in Records(workspace).all() if run.order.selection == place and (run.clone or not run.is_settled)
    ]


def has_snapshots(workspace: Workspace) -> bool:
    return storage_of(workspace).has_snapshots()


def delete_snapshots(workspace: Workspace) -> str | None:
    with box_mutex(workspace):
        volume = snapshots.delete(workspace)
        snapshot_state.forget_everywhere(workspace)
        return volume


def uninstall(workspace: Workspace, *, dry_run: bool) -> Report | None:
    if dry_run:
        return machine_target_of(workspace).remove(dry_run=True)
    with machine_box_mutex(workspace) as (target, _):
        return target.remove(dry_run=False)
