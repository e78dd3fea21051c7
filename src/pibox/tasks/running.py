"""What every task shares. Tasks import their work when they run, so that --help and the hot paths stay quick."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task

from pibox.errors import BadInput
from pibox.output.console import Result, present
from pibox.where import Where

FLAGS = {
    "json": "Print one JSON object.",
    "dry_run": "Print the plan, and change nothing.",
    "locked": "Fail where pibox.lock is out of date, and never write it.",
    "native": "Work on this machine, with no container.",
    "host": "Work on this host of pibox.toml, or on `all`. Can be repeated.",
    "box": "Work on this further box of the workspace.",
    "jobs": "How many hosts at a time.",
    "sudo": "Install what a host lacks, as root.",
}
PLACE_FLAGS = {
    "native": (bool, False),
    "host": (list[str] | None, None),
    "jobs": (int, Where().jobs),
    "sudo": (bool, False),
    "box": (str, None),
}
ON_HOSTS = ("host", "jobs", "box")
ANYWHERE = ("native", *ON_HOSTS)


def command(
    called: str | None = None, /, at: Sequence[str] = (), **flags: str
) -> Callable[[Callable[..., None]], Task[Any]]:
    """A task, given the help of its own flags. No flag gets a short form, which a later flag could shift.

    The flags in `at` reach the task together, as its `where`.
    """

    def make(body: Callable[..., None]) -> Task[Any]:
        body = _with_place_flags(body, at) if at else body
        parameters = inspect.signature(body).parameters
        described = {flag: text for flag, text in FLAGS.items() if flag in parameters} | flags
        repeated = [flag for flag, parameter in parameters.items() if parameter.annotation == list[str] | None]
        return Task(body, name=called, help=described, iterable=repeated, auto_shortflags=False)

    return make


def _with_place_flags(body: Callable[..., None], flags: Sequence[str]) -> Callable[..., None]:
    @functools.wraps(body)
    def task(*given: Any, **named: Any) -> None:
        native, hosts, jobs, sudo, box = (named.pop(flag, default) for flag, (_, default) in PLACE_FLAGS.items())
        body(*given, **named, where=Where(native, tuple(hosts or ()), jobs, sudo, box))

    own = [parameter for parameter in inspect.signature(body).parameters.values() if parameter.name != "where"]
    kind = inspect.Parameter.KEYWORD_ONLY
    more = [inspect.Parameter(f, kind, annotation=PLACE_FLAGS[f][0], default=PLACE_FLAGS[f][1]) for f in flags]
    task.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
    return task


def one_of(**flags: object) -> str | None:
    given = [flag for flag, value in flags.items() if value]
    if len(given) > 1:
        raise BadInput("usage", f"--{given[0]} and --{given[1]} exclude each other.", "Give one of them.")
    return given[0] if given else None


def own_arguments() -> list[str]:
    """The command line up to `--`. What follows is for a command in the box, and Invoke would lose its quoting."""
    return sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]


def passed_on() -> list[str]:
    return sys.argv[1 + len(own_arguments()) :]


def debugging() -> bool:
    return "--debug" in own_arguments()


def finish(status: int) -> None:
    if status:
        raise Exit(code=status)


def run(work: Callable[[], Result], json: bool = False) -> None:
    # In `up verify --json`, stdout is the JSON's alone.
    with redirect_stdout(sys.stderr if "--json" in own_arguments() and not json else sys.stdout):
        finish(present(work, as_json=json, debug=debugging()))
