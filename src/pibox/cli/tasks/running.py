"""What every task shares. A task imports its command only when it runs, so that the help stays quick."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task

from pibox.cli.render.console import Result, present
from pibox.cli.selector import TargetSelector
from pibox.core.errors import BadInput

SHARED_HELP = {
    "json": "Print the result as one JSON object.",
    "dry_run": "Show what would happen, and change nothing.",
    "locked": "Fail if pibox.lock is out of date, and never write it.",
    "local": "Use pibox.local.toml, which is yours and is not committed.",
    "personal": "Use your personal config file, which applies to all your projects.",
    "native": "Work on this machine, with no container.",
    "host": "NAME: Work on this host from pibox.toml, or on `all`. Can be repeated.",
    "box": "NAME: Work on this named box, not on the workspace's main box.",
    "jobs": "N: Work on this many hosts at a time. The default is 4.",
    "sudo": "Use sudo on the host to install what it lacks.",
}
SELECTOR_FLAGS = {
    "native": (bool, False),
    "host": (list[str] | None, None),
    "jobs": (int, TargetSelector().jobs),
    "sudo": (bool, False),
    "box": (str, None),
}
ON_HOSTS = ("host", "jobs", "box")
ANYWHERE = ("native", *ON_HOSTS)


class Command(Task[Any]):
    """A task, with what its help needs. Invoke forgets a flag's help once it has parsed a command line."""

    descriptions: dict[str, str]
    trailing: str


def command(
    called: str | None = None, /, at: Sequence[str] = (), trailing: str = "", **flags: str
) -> Callable[[Callable[..., None]], Command]:
    """Makes a task. No flag gets a short form, because Invoke would shift those when a flag is added.

    The flags in `at` reach the task together, as `where`. `trailing` is what the usage line shows after the flags.
    """

    def make(body: Callable[..., None]) -> Command:
        body = _with_selector(body, at) if at else body
        parameters = inspect.signature(body).parameters
        repeated = [flag for flag, parameter in parameters.items() if parameter.annotation == list[str] | None]
        task = Command(body, name=called, iterable=repeated, auto_shortflags=False)
        task.descriptions, task.trailing = SHARED_HELP | flags, trailing
        return task

    return make


def _with_selector(body: Callable[..., None], flags: Sequence[str]) -> Callable[..., None]:
    @functools.wraps(body)
    def task(*given: Any, **named: Any) -> None:
        native, hosts, jobs, sudo, box = (named.pop(flag, default) for flag, (_, default) in SELECTOR_FLAGS.items())
        body(*given, **named, where=TargetSelector(native, tuple(hosts or ()), jobs, sudo, box))

    parameters = [each for each in inspect.signature(body).parameters.values() if each.name != "where"]
    for flag in flags:
        kind, default = SELECTOR_FLAGS[flag]
        parameters.append(inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default))
    task.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return task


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


def finish(status: int) -> None:
    if status:
        raise Exit(code=status)


def run(work: Callable[[], Result], json: bool = False) -> None:
    # In `up verify --json`, only the JSON may go to stdout.
    with redirect_stdout(sys.stderr if "--json" in own_arguments() and not json else sys.stdout):
        finish(present(work, as_json=json, debug=debugging()))
