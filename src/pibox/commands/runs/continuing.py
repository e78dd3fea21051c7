"""`run --continue`: steers a run that is working, or carries on one that has ended."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from pibox.commands.runs.managing import Runs
from pibox.commands.runs.records import Progress, Run
from pibox.commands.runs.request import Request
from pibox.core.errors import BadInput, StepFailed
from pibox.project.trust import Ask
from pibox.targets.repository import Repository
from pibox_entry.runs import course

log = logging.getLogger(__name__)
POLL_TIME = 0.5
FLAGS = {"timeout": "--timeout", "over-budget": "--max-cost"}


def go_on(runs: Runs, ask: Ask, name: str, prompt: str | None, changes: Mapping[str, Any], *, locked: bool) -> Run:
    """Returns the run, which is at work or queued. `changes` are the fields of its order that were given again."""
    run, has_told = runs.require_here(runs.records.require(name)), False
    while not (run := (None if run.is_settled else runs.refresh(run)) or runs.records.require(name)).has_ended:
        if changes or not prompt:
            message = f"The run {run.name} is still at work, so it takes only a message."
            raise BadInput("usage", message, f"To wait for it, run: {run.advise('runs', '--wait')}")
        if run.launched and run.progress.phase == course.AGENT and runs.say(run, prompt):
            log.info("The agent has your message")
            runs.prepare([run], ask)
            return run
        if not has_told:
            log.info("Waiting until the agent can take your message")
            runs.keep_going(run, ask)
        has_told = True
        time.sleep(POLL_TIME)
    return _carry_on(runs, ask, run, prompt, changes, locked=locked)


def _carry_on(runs: Runs, ask: Ask, run: Run, prompt: str | None, changes: Mapping[str, Any], *, locked: bool) -> Run:
    if not run.is_settled:
        raise StepFailed("run-failed", f"The run {run.name} cannot go on yet. {' '.join(run.notes)}")
    if not prompt and run.state == "passed":
        example = run.advise("run", "--continue", run.name, "Add a test for that")
        raise BadInput("usage", f"The run {run.name} has passed, so it needs a prompt.", f"For example: {example}")
    repository, order = Repository.of(runs.workspace), run.order.model_copy(update=changes)
    if run.is_fetched:
        repository.require_not_checked_out(run.branch)
        if not (tip := repository.commit_of(f"refs/heads/{run.branch}")):
            hint = f"To bring it back, run: git branch {run.branch} {str(run.tip)[:12]}"
            raise BadInput("no-branch", f"The branch {run.branch} has been deleted.", hint)
        run = run.model_copy(update={"tip": tip})  # with the user's own commits on it
    ended = run.progress.model_dump() | {"state": run.state, "reason": run.reason}
    ended["phases"] = max(1, run.progress.phases)  # an older pibox did not count them
    was_checked = run.progress.phase == course.CHECKS or run.progress.checks
    is_judged = run.state == "failed" and (was_checked or run.progress.is_unfinished)
    said = prompt or (course.feedback(ended) if is_judged else "Finish the task." if run.is_fetched else "")
    record = course.carried_on(ended, said, order.limits)
    if flag := FLAGS.get(record["state"]):
        message = f"The run {run.name} has used up its {flag}, which covers all of its attempts."
        raise BadInput("usage", message, f"Give a higher {flag}.")
    request = Request(
        [run.prompt], run.name, **order.model_dump(include=set(Request._fields)), start=run.tip or order.base
    )
    return runs.submit(ask, request, locked=locked, earlier=run.model_copy(update={"progress": Progress(**record)}))[0]
