"""`diff` and `undo`. Neither needs the config."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibox.command.mutex import machine_box_mutex
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.operation import Operation
from pibox.core.process import Done
from pibox.features.undo.snapshots import Snapshots
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.system.exec import EntryFailed, Exec
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope

if TYPE_CHECKING:
    pass

log = logging.getLogger(__name__)

Answer = dict[str, Any]
TIME_LIMIT = 4 * 3600
NO_CHECKPOINT_HINT = (
    "Every pi in a box takes them. If pi worked with --box, --host or --native, add the same flag here, in the "
    "project's main folder."
)


def snapshots_of(workspace: Workspace) -> Snapshots:
    if workspace.native:
        from pibox.features.undo.on_native import FolderSnapshots

        return FolderSnapshots(workspace)
    from pibox.features.undo.on_engine import VolumeSnapshots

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


@dataclass
class PendingUndo(Operation[MachineTarget]):
    """The store records whether files have been changed yet. Until then, there is nothing to finish."""

    kind, subject = "undo", "the undo"

    place: str
    scope: list[Any]
    part: str
    has_ended: bool = False
    attempt: str = ""  # tells this undo from an earlier one

    @staticmethod
    def place_of(workspace: Workspace) -> str:
        return (
            f"{'native' if workspace.native else 'box'} {workspace.remote and workspace.remote.host} {workspace.folder}"
        )

    @classmethod
    def of(cls, target: MachineTarget, scope: Scope, part: str) -> PendingUndo:
        return cls(cls.place_of(target.workspace), [*scope], part, attempt=os.urandom(8).hex())

    def finish_or_roll_back(self) -> str:
        if self.has_ended:
            return "The undo was completed."
        scope, project = Scope(*self.scope), trust.last_approved(self.on.workspace)
        with snapshots_of(self.on.workspace).without_writers(scope, self.part, project):
            answer = ask_helper(self.on, scope, "finish", writes=self.part, part=self.part, attempt=self.attempt)
        if not answer:
            return "The undo had not begun, so no file was changed."
        back = advise("undo", answer["saved"], *(["--home"] if self.part == "home" else []))
        left = [f"{each['path']} was left alone. {each['reason']}" for each in answer["not_undone"]]
        left[3:] = [f"So were {len(left) - 3:,} more."] if left[3:] else []
        return " ".join(["The undo was completed.", *left, f"To take it back, run: {back}"])


def recover(target: MachineTarget) -> None:
    PendingUndo.recover_abandoned(target, place=PendingUndo.place_of(target.workspace))


class UndoRequest(NamedTuple):
    snapshot: str | None  # None for the last session that has changed something
    paths: list[str]  # as the user typed them
    home: bool = False
    everything: bool = False

    @property
    def part(self) -> str:
        return HOME if self.home else WORKSPACE


def snapshots(workspace: Workspace) -> list[Answer]:
    target = machine_target_of(workspace)
    scope = snapshots_of(target.workspace).scope()
    return list(ask_helper(target, scope, "list")["snapshots"]) if scope else []


def diff(workspace: Workspace, selection: UndoRequest, *, with_patch: bool) -> Answer:
    return _look(workspace, selection, "diff", with_patch=with_patch)


def plan(workspace: Workspace, selection: UndoRequest) -> Answer:
    return _look(workspace, selection, "plan")


def _look(workspace: Workspace, selection: UndoRequest, command: str, **arguments: Any) -> Answer:
    target = machine_target_of(workspace)
    scope, request = _scope(target, selection), _request(workspace, selection)
    _warn_if_half_undone(target)
    return ask_helper(target, scope, command, **request, **arguments)


def undo(workspace: Workspace, selection: UndoRequest, confirm: Callable[[Answer], None] | None) -> Answer:
    """`confirm` gets the plan, and raises unless the user agrees."""
    scope, request = _scope(machine_target_of(workspace), selection), _request(workspace, selection)
    with machine_box_mutex(workspace) as (target, _):
        effects.untouched(PendingUndo.subject, "Nothing was changed.")
        if confirm or snapshots_of(target.workspace).has_writers(scope, selection.part):  # no service stops for nothing
            planned = ask_helper(target, scope, "plan", **request)
            if not has_steps(planned):
                return {**planned, "saved": None, "lost": []}
            if confirm:
                confirm(planned)
            request["snapshot"] = planned["snapshot"]["id"]
        with (
            snapshots_of(target.workspace).without_writers(scope, selection.part, trust.last_approved(workspace)),
            PendingUndo.of(target, scope, selection.part).running(target) as pending,
        ):
            answer = ask_helper(target, scope, "undo", writes=selection.part, attempt=pending.attempt, **request)
            pending.record(has_ended=True)
    return answer


def has_steps(plan: Mapping[str, Any]) -> bool:
    return bool(plan["changes"] or plan["branches"] or any(plan["git_files"].values()))


def _warn_if_half_undone(target: MachineTarget) -> None:
    if PendingUndo.abandoned(target, place=PendingUndo.place_of(target.workspace)):
        log.warning("An undo was interrupted, and may be half done. `%s` finishes it.", advise("up"))


def _scope(target: MachineTarget, selection: UndoRequest) -> Scope:
    if selection.snapshot and not re.fullmatch(r"[0-9a-f]+", selection.snapshot):
        hint = f"If it is a path, put `--` before it. For the ids, run: {advise('undo', '--list')}"
        raise BadInput("no-snapshot", f"{selection.snapshot} is not the id of a session or a prompt.", hint)
    if not (scope := snapshots_of(target.workspace).scope()):
        raise BadInput("no-snapshot", f"{target.workspace.folder} has no checkpoint yet.", NO_CHECKPOINT_HINT)
    return scope


def _request(workspace: Workspace, selection: UndoRequest) -> Answer:
    only = [_in_home(each) if selection.home else _in_workspace(each, workspace) for each in selection.paths]
    return {"snapshot": selection.snapshot, "part": selection.part, "only": only, "everything": selection.everything}


def _in_home(given: str) -> str:
    """The user's shell has put their own home directory in place of `~`."""
    return os.path.normpath(given).removeprefix(f"{Path.home()}/").removeprefix("~/")


def _in_workspace(given: str, workspace: Workspace) -> str:
    """Returns the path as the target has it. A link at its end is the path itself, and is not followed."""
    path = Path(os.path.abspath(given))
    for each in (path, Path(os.path.realpath(path.parent), path.name)):
        if each.is_relative_to(workspace.folder):
            return str(each)
        if each.is_relative_to(workspace.root):
            return str(workspace.folder / each.relative_to(workspace.root))
    hint = "For a path in pi's folder, add --home."
    raise BadInput("usage", f"{given} is outside the workspace {workspace.root}.", hint)
