"""What every task shares. A task imports its command only when it runs, so that the help stays quick."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from inspect import Parameter
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task

from pibox.command.selector import ANY_TARGET, Needs, TargetSelector
from pibox.core.advice import ON_A_CLUSTER
from pibox.core.errors import BadInput
from pibox.system.console import Result, present

SHARED_HELP = {
    "json": "Print the result as one JSON object.",
    "dry_run": "Show what would happen, and change nothing.",
    "locked": "Fail if pibox.lock is out of date, and never write it.",
    "local": "Use pibox.local.toml, which is yours and is not committed.",
    "personal": "Use your personal config file, which applies to all your projects.",
    "native": "Work on this machine, with no container.",
    "host": "NAME: Work on this host from pibox.toml, or on `all`. Can be repeated.",
    "box": "NAME: Work on this named box, not on the workspace's main box.",
    "cluster": "NAME: Work on this Kubernetes cluster from pibox.toml.",
    "jobs": "N: Work on this many hosts at a time. The default is 4.",
    "sudo": "Use sudo on the host to install what it lacks.",
}
SELECTOR_FLAGS: dict[str, Any] = {
    "native": False,
    "host": None,
    "jobs": TargetSelector().jobs,
    "sudo": False,
    "box": None,
    "cluster": None,
}
ON_HOSTS = ("host", "jobs", "box")
ANYWHERE = ("native", *ON_HOSTS)


class Command(Task[Any]):
    """A task, with what its help needs. Invoke forgets a flag's help once it has parsed a command line."""

    descriptions: dict[str, str]
    trailing: str
    bare: str


def command(
    called: str | None = None,
    /,
    at: Sequence[str] = (),
    needs: Needs = ANY_TARGET,
    has_json: bool = True,
    trailing: str = "",
    bare: str = "",
    **flags: str,
) -> Callable[[Callable[..., Result]], Command]:
    """Makes a task from a function that returns a result. `flags` has the help for each of its parameters.

    `at` names the flags that choose a target, and ON_A_CLUSTER says whether --cluster is one of them.

    A function that takes `workspace` is called once for each chosen target,
    which must meet its `needs`. One that takes `where` gets the choice itself. `trailing` ends the usage line.
    `bare` names an optional parameter whose value can be given without its flag.
    """

    def make(body: Callable[..., Result]) -> Command:
        places = [*at, *(["cluster"] if at and body.__name__.rstrip("_") in ON_A_CLUSTER else [])]
        own, signature = inspect.signature(body).parameters, _signature(body, places, has_json)

        @functools.wraps(body)
        def run(*positional: Any, **named: Any) -> None:
            given = signature.bind(*positional, **named).arguments
            native, hosts, *others = (given.get(flag, default) for flag, default in SELECTOR_FLAGS.items())
            where = given["where"] = TargetSelector(native, tuple(hosts or ()), *others)
            work = functools.partial(body, **{name: value for name, value in given.items() if name in own})
            _show(lambda: where.run(work, needs) if "workspace" in own else work(), given.get("json", False))

        run.__signature__ = signature  # type: ignore[attr-defined]
        repeated = ["host", *(flag for flag, parameter in own.items() if parameter.annotation == list[str] | None)]
        # No flag gets a short form, because Invoke would shift those when a flag is added.
        task = Command(run, name=called, iterable=repeated, auto_shortflags=False)
        task.descriptions, task.trailing, task.bare = SHARED_HELP | flags, trailing, bare
        return task

    return make


def _signature(body: Callable[..., Result], at: Sequence[str], has_json: bool) -> inspect.Signature:
    """Returns the signature from which Invoke takes the flags: its context, the function's own, and the shared ones."""
    parameters = {"c": Parameter("c", Parameter.POSITIONAL_OR_KEYWORD), **inspect.signature(body).parameters}
    if has_json:
        parameters["json"] = Parameter("json", Parameter.POSITIONAL_OR_KEYWORD, default=False)
    parameters |= {flag: Parameter(flag, Parameter.KEYWORD_ONLY, default=SELECTOR_FLAGS[flag]) for flag in at}
    flags = [each for name, each in parameters.items() if name not in ("workspace", "where")]
    return inspect.Signature(flags)


def _show(work: Callable[[], Result], json: bool) -> None:
    # In `up verify --json`, only the JSON may go to stdout.
    with redirect_stdout(sys.stderr if "--json" in own_arguments() and not json else sys.stdout):
        if status := present(work, as_json=json, debug=debugging()):
            raise Exit(code=status)


def one_of(**flags: object) -> str | None:
    """Returns the flag that was given, and refuses more than one."""
    given = [flag.replace("_", "-") for flag, value in flags.items() if value]
    if len(given) > 1:
        raise BadInput("usage", f"--{given[0]} and --{given[1]} cannot be used together.", "Give one of them.")
    return given[0] if given else None


def own_arguments() -> list[str]:
    """Returns the command line up to `--`. Invoke would lose the quoting of what follows."""
    return sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]


def passed_on() -> list[str]:
    """Returns the arguments after `--`."""
    return sys.argv[2 + len(own_arguments()) :]


def debugging() -> bool:
    return "--debug" in own_arguments()
