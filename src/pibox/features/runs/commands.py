"""The work of `run` and `runs --wait`, on an engine or on a cluster."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.features.runs.records import Run
from pibox.features.runs.runs import Runs
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace

log = logging.getLogger(__name__)
Showing = Callable[[list[str]], AbstractContextManager[object]]  # shows the progress of the runs with these names


def runs_of(workspace: Workspace) -> Runs:
    if workspace.cluster:
        from pibox.features.runs.on_cluster.launcher import ClusterRuns

        return ClusterRuns(workspace)
    from pibox.features.runs.on_engine.launcher import EngineRuns

    return EngineRuns(workspace)


def start_runs(
    workspace: Workspace, submit: Callable[[Runs], list[Run]], showing: Showing, *, detach: bool
) -> tuple[list[Run], bool]:
    """Returns the runs, and whether Ctrl-C has stopped them."""
    effects.untouched("the runs", "No run was started.")
    queued = submit(runs := runs_of(workspace))
    _say_how_to_go_on()
    try:
        with showing([each.name for each in queued]):
            runs.attend(queued, detach=detach)
    except KeyboardInterrupt:
        log.info("Stopping, and fetching the work so far")
        return runs.stop(_as_they_are(runs, queued)), True
    if gone := [each.name for each in queued if not runs.records.get(each.name)]:
        raise StepFailed("run-failed", f"Another command has discarded the run {', '.join(gone)}.")
    return runs.with_moved_branches(_as_they_are(runs, queued)), False


def wait_for_runs(runs: Runs, ask: Ask, showing: Showing) -> tuple[list[Run], list[str]]:
    """Returns every run, and the names of those that it has waited for."""
    before = [
        each.name for each in runs.records.all() if not (each.is_settled or each.order.trial) and runs.is_here(each)
    ]
    if unfinished := [each for each in runs.listed() if not each.has_ended and each.name in before]:
        runs.prepare(unfinished, ask)
        _say_how_to_go_on()
        with showing([each.name for each in unfinished]):
            runs.attend(unfinished)
    return runs.records.all(), before


def _as_they_are(runs: Runs, asked: list[Run]) -> list[Run]:
    return [found for each in asked if (found := runs.records.get(each.name))]


def _say_how_to_go_on() -> None:
    sentence = (
        f"No work is lost. `{advise('runs')}` shows the runs, and `{advise('runs', '--wait')}` sees them through."
    )
    effects.report(Effect("the runs", sentence))
