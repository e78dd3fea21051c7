"""Puts one question to pibox_entry.snapshots.commands."""

from functools import partial
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.process import Done
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.system.exec import EntryFailed, Exec
from pibox.targets.protocol import MachineTarget, Snapshots
from pibox_entry.snapshots.scope import Scope

Answer = dict[str, Any]
TIME_LIMIT = 4 * 3600
NO_CHECKPOINT_HINT = (
    "Every pi in a box takes them. If pi worked with --box, --host or --native, add the same flag here, in the "
    "project's main folder."
)


def snapshots_of(workspace: Workspace) -> Snapshots:
    if workspace.native:
        from pibox.targets.native.snapshots import FolderSnapshots

        return FolderSnapshots(workspace)
    from pibox.targets.container.snapshots import VolumeSnapshots

    return VolumeSnapshots(workspace)


def ask_helper(target: MachineTarget, scope: Scope, command: str, *, writes: str = "", **arguments: Any) -> Answer:
    with snapshots_of(target.workspace).helper(scope, trust.last_approved(target.workspace), writes=writes) as helper:
        stores = {"store": helper.store, "old_store": helper.old_store}
        try:
            return dict(
                helper.exec._replace(explain=partial(_failure, helper.exec)).call(
                    "checkpoints.ask", timeout=TIME_LIMIT, scope=scope, command=command, arguments=arguments, **stores
                )
            )
        except EntryFailed as error:
            raise _refusal(error.code, error.message) from None


def _failure(place: Exec, done: Done) -> StepFailed:
    place.machine.require()
    return StepFailed("snapshot", f"The helper that reads the checkpoints failed: {done.stderr_tail or 'it was ended'}")


def _refusal(code: str, message: str) -> PiboxError:
    if code == "none-yet":
        return BadInput("no-snapshot", message, NO_CHECKPOINT_HINT)
    if code == "no-snapshot":
        return BadInput(code, message, f"`{advise('undo', '--list')}` lists the checkpoints. Paths come after `--`.")
    if code == "left-out":
        return BadInput("usage", message, "It is private or hidden, holds a login, or can be built again.")
    if code == "no-path":
        return BadInput("usage", message, f"To list the paths that have changed, run: {advise('diff', '--stat')}")
    hint = "Wait until the agent has finished, or interrupt it. pi itself can stay open."
    return StepFailed(code, message, hint if code == "busy" else "", unchanged=True)
