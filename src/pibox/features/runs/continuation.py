"""`run --continue`: steers a run that is working, or carries on one that has ended."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from pibox.core import effects
from pibox.core.errors import BadInput, StepFailed
from pibox.features.runs.delivery import size_of
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Progress, Run
from pibox.features.runs.request import RunRequest
from pibox.features.runs.runs import Runs
from pibox.project.trust import Ask
from pibox.targets.box.repository import Repository
from pibox_entry.runs import course

log = logging.getLogger(__name__)
POLL_TIME = 0.5
FLAGS = {"timeout": "--timeout", "over-budget": "--max-cost"}


def go_on(
    runs: Runs,
    ask: Ask,
    name: str,
    prompt: str | None,
    changes: Mapping[str, Any],
    *,
    locked: bool,
    detach: bool = False,
) -> Run:
    """Returns the run, which is at work or queued. `changes` are the fields of its order that were given again."""
    effects.untouched("the runs", "The run has not got your message.")
    run, has_told = runs.require_here(runs.records.require(name)), False
    while not (run := (None if run.is_settled else runs.refresh(run)) or runs.records.require(name)).has_ended:
        if changes or not prompt:
            message = f"The run {run.name} is still at work, so it takes only a message."
            raise BadInput("usage", message, f"To wait for it, run: {run.advise('runs', '--wait')}")
        if run.progress.phase == course.AGENT and runs.say(run, prompt):
            log.info("The agent has your message")
            runs.prepare([run], ask)
            return run
        if detach and (run.order.job or run.progress.phase == course.CHECKS):
            message = f"The agent of {run.name} cannot take a message right now, so yours was not sent."
            raise StepFailed("busy", message, "Run this again later, or leave out --detach to wait.")
        if not has_told:
            log.info("Waiting until the agent can take your message")
            runs.keep_going(run, ask)
        has_told = True
        time.sleep(POLL_TIME)
    return _carry_on(runs, ask, run, prompt, changes, locked=locked)


def _carry_on(runs: Runs, ask: Ask, run: Run, prompt: str | None, changes: Mapping[str, Any], *, locked: bool) -> Run:
    if not run.is_settled:
        raise StepFailed("run-failed", f"The run {run.name} cannot go on yet. {' '.join(run.notes)}")
    repository, order, checked = Repository.of(runs.workspace), run.order.model_copy(update=changes), run.tip
    run = _at_its_branch(run, repository) if run.is_fetched else run
    ended = run.progress.model_dump() | {"state": run.state, "reason": run.reason}
    ended["phases"] = max(1, run.progress.phases)  # an older pibox did not count them
    was_checked = run.progress.phase == course.CHECKS or run.progress.checks
    is_out_of_date = (
        run.tip != checked or "checks" in changes or (was_checked and run.state not in ("passed", "failed"))
    )
    if prompt:
        record = course.carried_on(ended, prompt, order.limits)
    elif order.checks and run.is_fetched and is_out_of_date:
        record = course.checked_again(ended, order.limits)
    elif run.state == "passed":
        example = run.advise("run", "--continue", run.name, "Add a test for that")
        raise BadInput("usage", f"The run {run.name} has passed, so it needs a prompt.", f"For example: {example}")
    elif run.state == "failed" and (was_checked or run.progress.is_unfinished):
        record = course.carried_on(ended, course.feedback(ended), order.limits)
    else:
        record = course.carried_on(ended, "Finish the task." if run.is_fetched else "", order.limits)
    if flag := FLAGS.get(record["state"]):
        message = f"The run {run.name} has used up its {flag}, which covers all of its attempts."
        raise BadInput("usage", message, f"Give a higher {flag}.")
    request = RunRequest(
        [run.prompt], run.name, **order.model_dump(include=set(RunRequest._fields)), start=run.tip or order.base
    )
    return runs.submit(ask, request, locked=locked, earlier=run.model_copy(update={"progress": Progress(**record)}))[0]


def _at_its_branch(run: Run, repository: Repository) -> Run:
    """The user may have committed on the branch, or rebased it."""
    repository.require_not_checked_out(run.branch)
    if not (tip := repository.commit_of(f"refs/heads/{run.branch}")):
        hint = f"To bring it back, run: git branch {run.branch} {str(run.tip)[:12]}"
        raise BadInput("no-branch", f"The branch {run.branch} has been deleted.", hint)
    if tip == run.tip or not (work := run.progress.work):
        return run
    commits = {part.path: part.commit for part in Parcel(repository, tip).parts}
    modules = [each.model_copy(update={"tip": commits[each.path]}) for each in work.modules if each.path in commits]
    work = work.model_copy(update={"tip": tip, "modules": modules, "is_files_only": False})
    fork = repository.merge_base("HEAD", tip)
    base = (
        fork
        if fork and fork != tip and repository.merge_base(run.order.base, fork) == run.order.base
        else run.order.base
    )
    changes: dict[str, Any] = {
        "tip": tip,
        "commits": repository.count(base, tip),
        "size": size_of(repository, base, tip),
    }
    changes |= {"order": run.order.model_copy(update={"base": base})}
    return run.model_copy(update=changes | {"progress": run.progress.model_copy(update={"work": work})})
