"""`run`, and `runs --wait`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from pibox.commands.runs.attending import Attendant, attend_in_background
from pibox.commands.runs.managing import Runs
from pibox.commands.runs.records import Run
from pibox.commands.runs.repository import Repository
from pibox.commands.runs.request import Request
from pibox.commands.runs.submitting import starter_for, submit
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace

log = logging.getLogger(__name__)
Showing = Callable[[list[str]], AbstractContextManager[object]]  # shows the progress of the runs with these names


def run(
    workspace: Workspace, ask: Ask, request: Request, showing: Showing, *, detach: bool, locked: bool
) -> tuple[list[Run], bool]:
    """Returns the runs, and whether Ctrl-C has stopped them."""
    effects.untouched("the runs", "No run was started.")
    queued, starter = submit(workspace, ask, request, locked=locked)
    runs, is_interrupted = Runs(workspace), False
    _say_how_to_go_on()
    try:
        with showing([each.name for each in queued]):
            if detach:
                Attendant(runs, starter).start_first(queued)
                attend_in_background(workspace)
            else:
                Attendant(runs, starter).see_through(queued)
    except KeyboardInterrupt:
        log.info("Stopping, and fetching the work so far")
        is_interrupted, unfinished = True, _as_they_are(runs, queued)
        for each in unfinished:
            runs.ask_to_stop(each)
        for each in unfinished:
            runs.stop(each)
    return _as_they_are(runs, queued), is_interrupted


def wait(workspace: Workspace, ask: Ask, showing: Showing) -> tuple[list[Run], list[str]]:
    """Returns every run, and the names of those that it has waited for."""
    runs = Runs(workspace)
    before = [each.name for each in runs.records.all() if not each.is_settled and runs.is_here(each)]
    unfinished = [each for each in runs.listed() if not each.has_ended and each.name in before]
    needs_starting = any(not each.launched for each in unfinished)
    starter = starter_for(workspace, ask, Repository(workspace)) if needs_starting else None
    if unfinished:
        _say_how_to_go_on()
        with showing([each.name for each in unfinished]):
            Attendant(runs, starter).see_through(unfinished)
    return runs.records.all(), before


def _as_they_are(runs: Runs, asked: list[Run]) -> list[Run]:
    return [found for each in asked if (found := runs.records.get(each.name))]


def _say_how_to_go_on() -> None:
    sentence = (
        f"No work is lost. `{advise('runs')}` shows the runs, and `{advise('runs', '--wait')}` sees them through."
    )
    effects.report(Effect("the runs", sentence))
