"""Invoke's Program, held to pibox's exit statuses, and reading none of Invoke's own config."""

import difflib
import re
import sys
from collections.abc import Iterator
from importlib.metadata import version

from invoke.collection import Collection
from invoke.config import Config
from invoke.exceptions import Exit, ParseError
from invoke.executor import Executor
from invoke.program import Program

from pibox import tasks
from pibox.errors import BadInput
from pibox.output.console import Result, present

# Of Invoke's core flags. Ignoring --dry would be worse than refusing it.
HONOURED = ("help", "version", "list", "debug", "print-completion-script")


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
        flags = [("COMMAND --help", "Show a command's flags."), ("--debug", "Show builds and tracebacks.")]
        self.print_columns([*flags, ("--print-completion-script SHELL", "For bash, zsh or fish.")])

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
    program = _Pibox(namespace=namespace or tasks.namespace, name="pibox", binary="pibox", binary_names=["pibox"])
    own = tasks.own_arguments()
    if own == ["--complete"]:
        from pibox.completion import candidates

        return present(
            lambda: Result("\n".join(candidates(namespace or tasks.namespace, " ".join(sys.argv[3:]).split())))
        )
    try:
        program.parse(["pibox", *_as_invoke_takes_them(own)])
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


def _as_invoke_takes_them(words: list[str]) -> Iterator[str]:
    """Invoke has no list of bare arguments, so each after `usage` gets its flag."""
    takes_roots = False
    for index, word in enumerate(words):
        is_value = index and words[index - 1] in ("--root", "--since", "--host", "--jobs", "--box", "--help", "--name")
        if takes_roots and not is_value and not word.startswith("-"):
            yield f"--root={word}"
        elif word != "--debug":
            yield "--help" if (index, word) == (0, "help") else word
        takes_roots |= word == "usage" and not is_value and words[index - 1] not in ("add", "remove")


def _refusal(message: str, words: list[str], commands: list[str]) -> BadInput:
    command = next((word for word in words if word in commands), None)
    near = difflib.get_close_matches(words[0], commands, n=1) if words and not command else []
    hint = f"Did you mean `pibox {near[0]}`?" if near else f"See: pibox {f'{command} ' if command else ''}--help"
    return BadInput("usage", re.sub(r"Flag <Argument: ([\w-]+).*", r"--\1 needs a value.", message), hint)
