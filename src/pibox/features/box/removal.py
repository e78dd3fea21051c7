"""`down` and `uninstall`. A broken config never keeps a box running."""

import shlex
from collections.abc import Sequence
from typing import Any

from pibox.command.mutex import box_mutex, machine_box_mutex
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.features.data.home import storage_of
from pibox.features.data.output import restore_advice
from pibox.features.data.storage import Removed
from pibox.features.runs.records import Records, Run
from pibox.features.undo.on_engine import delete_store
from pibox.project.trust import Ask, approved_project, last_approved
from pibox.project.workspace import Workspace
from pibox.system.console import Result, labelled
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import Report

VOLUMES_SHOWN = 6


def require_one_box(workspace: Workspace) -> None:
    """`--host all` means every host, so someone may expect the same of `--box all`."""
    if workspace.box == "all" and not machine_target_of(workspace).build_in_use():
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
        return delete_store(workspace)


def uninstall(workspace: Workspace, *, dry_run: bool) -> Report | None:
    if dry_run:
        return machine_target_of(workspace).remove(dry_run=True)
    with machine_box_mutex(workspace) as (target, _):
        return target.remove(dry_run=False)


def removal_result(report: Report | None, *, dry_run: bool) -> Result:
    if report is None:
        return Result("There is nothing to uninstall.", {"removed": False, "changes": [], "dry_run": dry_run})
    rows = [("to do" if dry_run else "done", change) for change in report.changes]
    hint = "The install is still there. Fix the problem above, and run this again."
    error = StepFailed("not-converged", "\n".join(report.problems), hint) if report.problems else None
    fields = {"removed": not (dry_run or error), "changes": report.changes, "dry_run": dry_run}
    return Result(labelled(rows), fields, error)


def down_result(workspace: Workspace, removed: Removed) -> Result:
    text = f"Removed {removed.box}. The volume {removed.home} is kept." if removed.box else _no_box(workspace)
    lines = [text, *([f"Removed the private folders in {_volumes(removed.deleted)}."] if removed.deleted else [])]
    lines += [f"{what} is kept in the volume {name}." for what, name in removed.kept.items()]
    if removed.has_private_folders and workspace.box:
        lines.append(f"Its private folders are kept. To delete them, run: {advise('down', '--private')}")
    return Result("\n".join(lines) + _worktree_note(workspace), _removal_fields(removed), removed.failure, summary=text)


def down_with_volumes_result(workspace: Workspace, removed: Removed) -> Result:
    gone = [*filter(None, [removed.box]), *([_volumes(removed.deleted)] if removed.deleted else [])]
    text = f"Removed {', '.join(gone)}." if gone else _no_box(workspace)
    return Result(text + _worktree_note(workspace), _removal_fields(removed)).then(restore_advice(removed.backup))


def _volumes(names: Sequence[str]) -> str:
    """A large repository has hundreds of private folders."""
    shown = ", ".join(f"the volume {name}" for name in names[:VOLUMES_SHOWN])
    return f"{shown} and {len(names) - VOLUMES_SHOWN} more" if names[VOLUMES_SHOWN:] else shown


def _removal_fields(removed: Removed) -> dict[str, Any]:
    return {"removed": removed.box is not None, "volumes": removed.deleted}


def with_deleted_snapshots(result: Result, volume: str | None) -> Result:
    fields = result.fields or {}
    text = f"Removed the checkpoints in the volume {volume}." if volume else "There are no checkpoints."
    return result.then(Result(text, {"volumes": [*fields["volumes"], *filter(None, [volume])]}))


def with_kept_snapshots(result: Result) -> Result:
    command = advise("down", "--snapshots")
    return result.then(
        Result(f"The checkpoints are kept, and may hold transcripts too. To delete them, run: {command}")
    )


def with_kept_runs(result: Result, runs: list[Run]) -> Result:
    if not runs:
        return result
    names, command = ", ".join(run.name for run in runs), runs[0].advise("runs", "--discard", "NAME")
    text = f"The volumes of these runs are kept: {names}."
    return result.then(Result(f"{text} To delete a run with its branch, run: {command}"))


def _no_box(workspace: Workspace) -> str:
    return f"There is no box named {workspace.box}." if workspace.box else "There is no box."


def _worktree_note(workspace: Workspace) -> str:
    folder = shlex.quote(str(workspace.folder))
    remove = f"git worktree unlock {folder} && git worktree remove {folder}"
    return f"\nIts worktree is kept. To remove that too, run: {remove}" if workspace.worktree else ""
