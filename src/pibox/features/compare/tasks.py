"""The task that compares two set-ups."""

from pibox.command.selector import CONTAINER, TargetSelector
from pibox.command.task import command, one_of, passed_on
from pibox.core.errors import BadInput
from pibox.features.data.moved import with_its_data
from pibox.features.runs.tasks import NO_BOX, NO_NATIVE, PLACES, require_one_engine
from pibox.project.workspace import Workspace
from pibox.system.console import Result, can_ask


@command(
    at=PLACES,
    bare="runs",
    trailing="[-- PI_ARGUMENT...]",
    without="NAME: The change: leave this package out. Can be repeated.",
    with_="SOURCE: The change: add this package, as `pibox add` would. Can be repeated.",
    set_="KEY=VALUE: The change: give a config key this value. Can be repeated.",
    upgrade="The change: take the newest versions that the config allows.",
    tasks="FILE: The tasks, one on each line. They start from your last commit.",
    runs="NAME: The tasks: those of earlier runs, as in `--runs A B`, each with its own commit and checks.",
    check="COMMAND: A run passes only if this succeeds on its work. Can be repeated.",
    count="N: Make this many pairs for each task. The default is 3.",
    jobs="N: Work on this many runs at a time, half of them on each side. The default is 4.",
    max_cost="DOLLARS: The most that the whole comparison may cost.",
    timeout="TIME: Stop a run after this long. The default is 2h.",
    yes="Do not ask first.",
    native=NO_NATIVE,
    box=NO_BOX,
)
def compare(
    where: TargetSelector,
    without: list[str] | None = None,
    with_: list[str] | None = None,
    set_: list[str] | None = None,
    upgrade: bool = False,
    tasks: str | None = None,
    runs: list[str] | None = None,
    check: list[str] | None = None,
    count: int = 3,
    jobs: int = 4,
    max_cost: str | None = None,
    timeout: str | None = None,
    yes: bool = False,
) -> Result:
    """Find out whether a change to your set-up helps on your own tasks.

    Each task runs with the present set-up and with the changed one, in pairs. You get the pass rate, cost, tokens and
    time of both, and a verdict where the difference is clear. It asks before it spends anything, and changes neither
    your config, nor your lock, nor your branches. After an interruption, the same command goes on.

    Examples:
        pibox compare --without pi-subagents --tasks tasks.txt --check "npm test" --max-cost 20
        pibox compare --set settings.defaultThinkingLevel=low --runs fix-login add-export --max-cost 10
    """
    from pibox.features.compare.change import Change, parse_value
    from pibox.features.compare.command import compare
    from pibox.features.runs import request

    require_one_engine(where)
    change = Change(without or [], with_ or [], [each for text in set_ or () for each in parse_value(text)], upgrade)
    if not any(change):
        raise BadInput("usage", "compare needs a change: --without, --with, --set or --upgrade.")
    if not one_of(tasks=tasks, runs=runs):
        raise BadInput("usage", "compare needs its tasks: --tasks FILE, or --runs NAME.")
    prompts = request.prompts_of(None if tasks else "each run's own", tasks, count)
    seconds, cap = request.seconds_of(timeout or request.DEFAULT_TIMEOUT), request.dollars_of(max_cost)
    if jobs < 2:
        raise BadInput("usage", "--jobs must be 2 or more, because the runs of a pair work side by side.")
    wanted = request.RunRequest(prompts, None, passed_on(), check or [], seconds, None, jobs // 2, reset=change.reset)
    wanted.require_valid(has_checks=True)
    if not (yes or can_ask()):
        raise BadInput("usage", "compare asks before it spends anything, and there is no terminal.", "Add --yes.")

    def step(workspace: Workspace) -> Result:
        return compare(with_its_data(workspace), change, wanted, runs or [], cap, asks=not yes)

    return where.run(step, CONTAINER)
