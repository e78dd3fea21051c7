"""`diff` and `undo`. Neither needs the config."""

import logging
import os
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pibox.commands.mutex import machine_box_mutex
from pibox.commands.snapshots.asking import ask_helper
from pibox.commands.snapshots.conversation import Answer
from pibox.commands.snapshots.pending import PendingUndo
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets import snapshot_state
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope

log = logging.getLogger(__name__)
NO_SNAPSHOT_HINT = (
    "`pibox pi` takes one each time it starts. If pi worked with --box, --host or --native, add the same flag here, "
    "in the project's main folder."
)


class UndoRequest(NamedTuple):
    snapshot: str | None  # None for the last one before pi
    paths: list[str]  # as the user typed them
    home: bool = False

    @property
    def part(self) -> str:
        return HOME if self.home else WORKSPACE


def snapshots(workspace: Workspace) -> list[Answer]:
    last = snapshot_state.last_start(workspace)
    return list(ask_helper(machine_target_of(workspace), last.scope, "list")["snapshots"]) if last else []


def diff(workspace: Workspace, selection: UndoRequest, *, with_patch: bool) -> Answer:
    scope = _scope(workspace, selection)
    _warn_if_half_undone(workspace)
    return ask_helper(
        machine_target_of(workspace), scope, "diff", with_patch=with_patch, **_request(workspace, selection)
    )


def plan(workspace: Workspace, selection: UndoRequest) -> Answer:
    scope = _scope(workspace, selection)
    _warn_if_half_undone(workspace)
    return ask_helper(machine_target_of(workspace), scope, "plan", **_request(workspace, selection))


def undo(workspace: Workspace, selection: UndoRequest, confirm: Callable[[Answer], None] | None) -> Answer:
    """`confirm` gets the plan, and raises unless the user agrees."""
    scope, request = _scope(workspace, selection), _request(workspace, selection)
    with machine_box_mutex(workspace) as (target, _):
        effects.untouched(PendingUndo.subject, "Nothing was changed.")
        _require_idle(target, scope, selection.part)
        if confirm:
            planned = ask_helper(target, scope, "plan", **request)
            if not (planned["changes"] or planned["unreadable"] or any(planned["git_files"].values())):
                return {**planned, "saved": None, "failures": []}
            confirm(planned)
            _require_idle(target, scope, selection.part)
            request["snapshot"] = planned["snapshot"]["id"]
        with (
            target.snapshots().without_writers(scope, selection.part, trust.last_approved(workspace)),
            PendingUndo.of(target, scope, selection.part).running() as pending,
        ):
            answer = ask_helper(target, scope, "undo", writes=selection.part, attempt=pending.attempt, **request)
            pending.record(has_ended=True)
    return answer


def _require_idle(target: MachineTarget, scope: Scope, part: str) -> None:
    if work := target.snapshots().work_on(scope, part):
        raise StepFailed("busy", work, f"Nothing was changed. End that work, or remove the box with: {advise('down')}")


def _warn_if_half_undone(workspace: Workspace) -> None:
    if PendingUndo.abandoned(place=PendingUndo.place_of(workspace)):
        log.warning("An undo was interrupted, and may be half done. `%s` finishes it.", advise("up"))


def _scope(workspace: Workspace, selection: UndoRequest) -> Scope:
    if selection.snapshot and not re.fullmatch(r"[0-9a-f]+", selection.snapshot):
        message = f"{selection.snapshot} is not the id of a snapshot."
        raise BadInput(
            "no-snapshot", message, f"If it is a path, put `--` before it. For the ids, run: {advise('undo', '--list')}"
        )
    if not (last := snapshot_state.last_start(workspace)):
        raise BadInput("no-snapshot", f"{workspace.folder} has no snapshot yet.", NO_SNAPSHOT_HINT)
    if not selection.snapshot and selection.part not in last.parts:  # or an older snapshot would pass for its own
        message = f"The last pi, on {datetime.fromtimestamp(last.time):%Y-%m-%d at %H:%M}, started without a snapshot."
        raise BadInput("no-snapshot", message, f"To use an older one, name it. See: {advise('undo', '--list')}")
    return last.scope


def _request(workspace: Workspace, selection: UndoRequest) -> Answer:
    only = [_in_home(each) if selection.home else _in_workspace(each, workspace) for each in selection.paths]
    return {"snapshot": selection.snapshot, "part": selection.part, "only": only}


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
