"""The steps of `compare`."""

import logging

from pibox.core import effects
from pibox.core.effects import Effect
from pibox.core.errors import BadInput
from pibox.features.compare.change import Change, set_ups
from pibox.features.compare.comparison import Comparison
from pibox.features.compare.output import announcement, comparison_result
from pibox.features.runs.commands import runs_of
from pibox.features.runs.output import showing
from pibox.features.runs.records import Records
from pibox.features.runs.request import RunRequest
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask
from pibox.targets.box.repository import Repository

log = logging.getLogger(__name__)
SMALLEST_SHARE = 0.001  # dollars


def compare(
    workspace: Workspace, change: Change, wanted: RunRequest, earlier: list[str], cap: float | None, *, asks: bool
) -> Result:
    effects.untouched("the runs", "No run was started.")
    requests = _like(workspace, earlier, wanted) if earlier else [_from_the_last_commit(workspace, wanted)]
    runs = runs_of(workspace)
    comparison = Comparison(runs, set_ups(runs, ask, change), requests, cap)
    with comparison.opened():
        plan = comparison.plan()
        share = comparison.share(plan)
        if plan.new_runs and share is not None and share < SMALLEST_SHARE:
            message = (
                f"--max-cost leaves nothing for {plan.new_runs} runs. The comparison has cost ${plan.spent:.2f} so far."
            )
            raise BadInput("usage", message, "Raise it, or lower --count.")
        if plan.new_runs or plan.under_way:
            if (start := comparison.record.starts[0]) != requests[0].start:
                log.info("This goes on with an earlier comparison, and stays on its commit %s.", start[:8])
            elif not earlier:
                for sentence in Repository.of(workspace).without_uncommitted(start, "A run's clone"):
                    log.warning("%s", sentence)
            if not asks:
                log.info("%s", announcement(plan, cap, share))
            elif not ask(f"{announcement(plan, cap, share)} Start?"):
                raise BadInput("declined", "No run was started.")
            effects.report(Effect("the runs", "The runs that have ended are kept."))
            comparison.carry_out(plan, ask, showing)
        return comparison_result(comparison)


def _from_the_last_commit(workspace: Workspace, wanted: RunRequest) -> RunRequest:
    if not (commit := Repository.of(workspace).commit_of("HEAD")):
        raise BadInput("no-commit", "The runs start from the last commit, and there is none.", "Commit your files.")
    return wanted._replace(start=commit)


def _like(workspace: Workspace, names: list[str], wanted: RunRequest) -> list[RunRequest]:
    """The last commit may have a run's work already, so each starts where it did. `wanted` has one task."""
    groups: dict[str, RunRequest] = {}
    for run in map(Records(workspace).require, sorted({*names})):
        checks, arguments = wanted.checks or run.order.checks, wanted.pi_arguments or run.order.pi_arguments
        like = wanted._replace(prompts=[], start=run.order.base, checks=checks, pi_arguments=arguments)
        groups.setdefault(str(like), like).prompts.extend([run.prompt] * len(wanted.prompts))
    for each in groups.values():
        each.require_valid(has_checks=True)
    return list(groups.values())
