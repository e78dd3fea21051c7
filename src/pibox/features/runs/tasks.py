"""Unattended tasks: run, runs."""

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import command, one_of, passed_on
from pibox.core.errors import BadInput, Interrupted
from pibox.features.data.moved import with_its_data
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask

PLACES = ("native", "host", "box")
NO_NATIVE, NO_BOX = "Not for a run, which needs a container.", "NAME: Not for a run, which has its own box."
WITHOUT_CONFIG = Needs(container=True, config=False)


def require_one_engine(where: TargetSelector) -> None:
    if where.native:
        raise BadInput(
            "usage", "A run needs a container, which is what keeps it away from your files.", "Leave out --native."
        )
    if where.box is not None:
        raise BadInput("usage", "A run has a box of its own, so it takes no --box.", "To name the run, use --name.")
    if where.is_several:
        raise BadInput("usage", "Runs are handled on one host at a time.")


@command(
    at=PLACES,
    bare="prompt",
    trailing="[-- PI_ARGUMENT...]",
    prompt="PROMPT: The task.",
    name="NAME: The name of the run, and of its branch pibox/NAME. By default, it is made from the prompt.",
    detach="Return at once. The run goes on after this terminal closes.",
    timeout="TIME: Stop the agent and the checks after this long in all, such as 90s, 30m or 8h. The default is 2h.",
    max_cost="DOLLARS: Stop the agent once it has spent this much. Each run has its own limit.",
    check="COMMAND: Run this on a fresh checkout of the branch. The run passes only if it succeeds. Can be repeated.",
    count="N: Make this many attempts at each task.",
    tasks="FILE: Run one task for each line of this file.",
    jobs="N: Work on this many runs at a time. The default is 4.",
    continue_="NAME: Send PROMPT to this run, also after it has ended. With no prompt, it gets its failed checks.",
    retries="N: Send a failed check's output back to the agent, up to this many times.",
    from_="REF: Start from this branch, tag or commit, and not from HEAD.",
    native=NO_NATIVE,
    box=NO_BOX,
)
def run(
    where: TargetSelector,
    prompt: str | None = None,
    name: str | None = None,
    detach: bool = False,
    timeout: str | None = None,
    max_cost: str | None = None,
    check: list[str] | None = None,
    count: int = 1,
    tasks: str | None = None,
    jobs: int = 4,
    locked: bool = False,
    from_: str | None = None,
    continue_: str | None = None,
    retries: str | None = None,
) -> Result:
    """Give pi a task to do by itself, and get the result as a git branch.

    The task runs in a box of its own, on a private clone of your last commit and a copy of your pi set-up. It can
    change neither your files nor your home volume. Ctrl-C stops it, and keeps the work so far.

    Examples:
        pibox run "Fix the failing tests" --check "npm test" --retries 2
        pibox run --continue fix-the-failing-tests "Use the existing helper"
        pibox run "Speed up the parser" --count 3 --max-cost 2
        pibox run --tasks tasks.txt --detach -- --model sonnet
        pibox run --tasks tasks.txt --cluster work --jobs 10 --detach
    """
    from pibox.features.runs import continuation, request
    from pibox.features.runs.commands import start_runs
    from pibox.features.runs.output import runs_result, showing
    from pibox.features.runs.records import Records, Run
    from pibox.features.runs.runs import Runs

    def submit(runs: Runs) -> list[Run]:
        if continue_:
            return [continuation.go_on(runs, ask, continue_, prompt, changes, locked=locked, detach=detach)]
        return runs.submit(ask, wanted, locked=locked)

    def step(workspace: Workspace) -> Result:
        workspace = with_its_data(workspace)
        runs, is_interrupted = start_runs(workspace, submit, showing, detach=detach)
        result = runs_result(runs, Records(workspace), judged=[each.name for each in runs])
        return result._replace(error=Interrupted("interrupted", "Interrupted.")) if is_interrupted else result

    require_one_engine(where)
    limits = request.seconds_of(timeout or request.DEFAULT_TIMEOUT), request.dollars_of(max_cost)
    for flag, value in {"name": name, "tasks": tasks, "from": from_, "count": count != 1}.items():
        one_of(**{"continue": continue_, flag: value})
    prompts = [] if continue_ else request.prompts_of(prompt, tasks, count)
    wanted = request.RunRequest(
        prompts, name, passed_on(), check or [], *limits, jobs, request.retries_of(retries), from_
    )
    wanted.require_valid(has_checks=bool(check or continue_))
    given = {"timeout": timeout, "max_cost": max_cost, "checks": check, "retries": retries, "pi_arguments": passed_on()}
    changes = {field: getattr(wanted, field) for field, value in given.items() if value}
    return where.run(step, Needs(container=True))


@command(
    at=PLACES,
    bare="name",
    name="NAME: Show the receipt of this run.",
    discard_merged="Delete each run whose commits are all in HEAD.",
    wait="Wait until all runs have ended, and start those that are queued. Fails if one of them does not pass.",
    stop="NAME: Stop this run, and fetch its work so far. Can be repeated.",
    discard="NAME: Delete this run, with its box, its volumes and its branch. Can be repeated.",
    native=NO_NATIVE,
    box=NO_BOX,
)
def runs(
    where: TargetSelector,
    wait: bool = False,
    stop: list[str] | None = None,
    discard: list[str] | None = None,
    name: str | None = None,
    discard_merged: bool = False,
) -> Result:
    """List the runs, and fetch the work of those that have ended.

    Examples:
        pibox runs
        pibox runs fix-the-failing-tests
        pibox runs --wait
        pibox runs --discard fix-the-failing-tests
    """
    from pibox.features.runs.commands import runs_of, wait_for_runs
    from pibox.features.runs.output import discarded_result, runs_result, showing

    def step(workspace: Workspace) -> Result:
        workspace = with_its_data(workspace)
        found = runs_of(workspace)
        if name:
            run = found.records.require(name)
            run = (found.refresh(run) if found.is_here(run) and not run.is_settled else None) or run
            found.warn_of_stalls([run])
            return runs_result(found.with_moved_branches([run]), found.records, merged=found.merged([run]))
        named = [found.require_here(found.records.require(each)) for each in dict.fromkeys(stop or discard or ())]
        if discard_merged:
            merged = found.merged(listed := found.listed())
            named = [run for run in listed if run.name in merged and found.is_here(run)]
        if discard or discard_merged:
            return discarded_result(list(zip(named, found.discard(named), strict=True)))
        if stop:
            stopped = found.stop(named)
            return runs_result(stopped, found.records, merged=found.merged(stopped))
        listed, awaited = wait_for_runs(found, ask, showing) if wait else (found.listed(), [])
        found.warn_of_stalls(listed)
        listed = found.with_moved_branches(listed)
        return runs_result(listed, found.records, judged=awaited, merged=found.merged(listed), as_table=True)

    require_one_engine(where)
    one_of(name=name, wait=wait, stop=stop, discard=discard, discard_merged=discard_merged)
    return where.run(step, WITHOUT_CONFIG)
