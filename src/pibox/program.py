"""Invoke's Program, held to pibox's exit statuses, and reading none of Invoke's own config."""

import difflib
import re
import sys
from importlib.metadata import version

from invoke.collection import Collection
from invoke.config import Config
from invoke.exceptions import Exit, ParseError
from invoke.executor import Executor
from invoke.program import Program

from pibox import tasks
from pibox.errors import BadInput
from pibox.output.console import Result, present

HONOURED = (
    "help",
    "version",
    "list",
    "debug",
)  # of Invoke's core flags. Ignoring --dry would be worse than refusing it


class _NoFiles(Config):
    def load_base_conf_files(self) -> None:
        pass

    def load_shell_env(self) -> None:
        pass

    def load_collection(self, data: object, merge: bool = True) -> None:
        pass


class _Pibox(Program):
    def print_help(self) -> None:
        print("Usage: pibox COMMAND [FLAGS]\n")  # noqa: T201
        self.list_tasks()
        self.print_columns([("COMMAND --help", "Show a command's flags."), ("--debug", "Show builds and tracebacks.")])

    def print_version(self) -> None:
        self.version = version("pibox")
        super().print_version()

    def parse(self, argv: list[str]) -> None:
        writes_bytecode = not sys.dont_write_bytecode
        self.config = _NoFiles(lazy=True)
        self.parse_core(argv)
        sys.dont_write_bytecode = not writes_bytecode  # Invoke turns it off, and every later import would be slow
        self.parse_collection()
        self.parse_tasks()
        given = (argument for context in (self.core[0], self.core_via_tasks) for argument in context.args.values())
        if foreign := [argument.name for argument in given if argument.got_value and argument.name not in HONOURED]:
            raise ParseError(f"No idea what '--{foreign[0]}' is!")
        self.parse_cleanup()


def run_program(namespace: Collection | None) -> int:
    program = _Pibox(namespace=namespace or tasks.namespace, name="pibox", binary="pibox")
    own = tasks.own_arguments()
    try:
        program.parse(["pibox", *("--help" if own[0] == word == "help" else word for word in own if word != "--debug")])
    except Exit as ended:
        return ended.code
    except (ParseError, ValueError) as error:
        refusal = _refusal(str(error), own, list(program.namespace.task_names) if program.namespace else [])
        return present(lambda: Result(error=refusal), as_json="--json" in own)
    try:
        Executor(program.collection, program.config, program.core).execute(*program.tasks)
    except Exit as ended:
        return ended.code
    return 0


def _refusal(message: str, words: list[str], commands: list[str]) -> BadInput:
    command = next((word for word in words if word in commands), None)
    near = difflib.get_close_matches(words[0], commands, n=1) if words and not command else []
    hint = f"Did you mean `pibox {near[0]}`?" if near else f"See: pibox {f'{command} ' if command else ''}--help"
    return BadInput("usage", re.sub(r"Flag <Argument: ([\w-]+).*", r"--\1 needs a value.", message), hint)
