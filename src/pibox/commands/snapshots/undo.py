"""`diff` and `undo`. Neither needs the config."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pibox.commands.mutex import machine_box_mutex
from pibox.commands.snapshots.asking import NO_CHECKPOINT_HINT, Answer, ask_helper, snapshots_of
from pibox.commands.snapshots.pending import PendingUndo
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope

log = logging.getLogger(__name__)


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
