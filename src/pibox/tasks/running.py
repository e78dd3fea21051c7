"""What every task shares. Tasks import their work when they run, so that --help and the hot paths stay quick."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task

from pibox.output.console import Result, present

FLAGS = {
    "json": "Print one JSON object.",
    "dry_run": "Print the plan, and change nothing.",
    "locked": "Fail where pibox.lock is out of date, and never write it.",
}


def command(name: str | None = None, **flags: str) -> Callable[[Callable[..., None]], Task[Any]]:
    """A task, given the help of its own flags. No flag gets a short form, which a later flag could shift."""

    def make(body: Callable[..., None]) -> Task[Any]:
        parameters = inspect.signature(body).parameters
        described = {flag: text for flag, text in FLAGS.items() if flag in parameters} | flags
        repeated = [flag for flag, parameter in parameters.items() if parameter.annotation == list[str] | None]
        return Task(body, name=name, help=described, iterable=repeated, auto_shortflags=False)

    return make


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
