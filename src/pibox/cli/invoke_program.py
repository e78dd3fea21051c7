"""Parses a command line with Invoke, but with pibox's help and exit statuses, and none of Invoke's config files."""

import difflib
import io
import re
import sys
from contextlib import redirect_stdout
from importlib.metadata import version

from invoke.collection import Collection
from invoke.config import Config
from invoke.exceptions import Exit, ParseError
from invoke.executor import Executor
from invoke.program import Program

from pibox.cli import arguments, commands, help
from pibox.command.task import own_arguments, passed_on
from pibox.core.errors import BadInput
from pibox.system.console import Result, present

# Invoke's other core flags are refused. To ignore --dry, for one, would do what the user wanted to avoid.
CORE_FLAGS = ("version", "list", "debug", "print-completion-script")
# What people type who know other tools.
OTHER_WORDS = {"stop": "down", "start": "up", "restart": "recreate", "install": "add", "ps": "list", "ls": "list"}
OTHER_WORDS |= {"update": "upgrade", "upgrade --dry-run": "upgrade --check"}


class _NoFiles(Config):
    def load_base_conf_files(self) -> None:
        pass

    def load_shell_env(self) -> None:
        pass

    def load_collection(self, data: object, merge: bool = True) -> None:
        pass


class _Pibox(Program):
    def print_version(self) -> None:
        self.version = version("pibox")
        super().print_version()

    def parse(self, argv: list[str]) -> None:
        writes_bytecode = not sys.dont_write_bytecode
        self.config = _NoFiles(overrides={"tasks": {"dedupe": False}}, lazy=True)  # `down up down` is three steps
        self.parse_core(argv)
        sys.dont_write_bytecode = not writes_bytecode  # Invoke turns it off, and every later import would be slow
        self.parse_collection()
        self.parse_tasks()
        given = (argument for context in (self.core[0], self.core_via_tasks) for argument in context.args.values())
        if foreign := [argument.name for argument in given if argument.got_value and argument.name not in CORE_FLAGS]:
            raise ParseError(f"No idea what '--{foreign[0]}' is!")
        self.parse_cleanup()


def run_program(given: Collection | None) -> int:
    namespace = given or commands.namespace
    words = [word for word in own_arguments() if word != "--debug"]
    if words == ["--complete"]:
        from pibox.cli.completion import candidates

        return present(lambda: Result("\n".join(candidates(namespace, " ".join(sys.argv[3:]).split()))))
    if not words or words[0] == "help" or {"--help", "-h"} & set(words):
        return present(lambda: Result(_help(namespace, words)))
    named = _only_named(namespace, words)
    program = _Pibox(namespace=named, name="pibox", binary="pibox", binary_names=["pibox"])
    try:
        with redirect_stdout(io.StringIO()) as printed:
            after = passed_on() if "--" in sys.argv else None
            program.parse(["pibox", *arguments.for_invoke(words, after, named)])
    except BadInput as error:
        return _refuse(error, words)
    except Exit as ended:  # Invoke has answered one of its core flags
        return present(lambda: Result(printed.getvalue().rstrip("\n"))) or ended.code
    except (ParseError, ValueError) as error:
        return _refuse(_refusal(str(error), words, namespace), words)
    try:
        Executor(program.collection, program.config, program.core).execute(*program.tasks)
    except Exit as ended:
        return ended.code
    return 0


def _only_named(namespace: Collection, words: list[str]) -> Collection:
    """Invoke copies the description of every task several times, whether or not the command line names it."""
    tasks = [namespace[name] for name in namespace.task_names if name in words]
    return Collection(*tasks) if tasks and not words[0].startswith("-") else namespace


def _refuse(error: BadInput, words: list[str]) -> int:
    return present(lambda: Result(error=error), as_json="--json" in words)


def _help(namespace: Collection, words: list[str]) -> str:
    names = [word for word in words if word != "help" and not word.startswith("-")]
    if not names:
        return help.of_all(namespace)
    if names[0] not in namespace.task_names:
        raise _refusal(f"No idea what {names[0]!r} is!", names, namespace)
    return help.of_command(namespace, names[0])


def _refusal(message: str, words: list[str], namespace: Collection) -> BadInput:
    """Puts Invoke's error in plain words."""
    flags = {context.name: list(context.flags) for context in namespace.to_contexts()}
    command = next((word for word in words if word in flags), None)
    near = [] if command else difflib.get_close_matches(words[0], list(map(str, flags)), n=1)
    if unknown := re.fullmatch(r"No idea what '(.*)' is!", message):
        kind = "flag" if unknown[1].startswith("-") else "argument" if command else "command"
        message = f"Unknown {kind}: {unknown[1] or repr('')}"
        if meant := OTHER_WORDS.get(f"{command} {unknown[1]}" if command else unknown[1]):
            near = [meant]
        elif command in ("add", "remove") and kind == "argument":
            message = f"{command} takes one package at a time, and also got {unknown[1]}."
        elif command and unknown[1] in flags[command] and words[0] != command:
            message = f"{unknown[1]} must come after the command."
        elif command and kind == "flag":
            near = [f"{command} {flag}" for flag in difflib.get_close_matches(unknown[1], flags[command], 1, 0.8)]
            if command == "run" and not near:
                hint = 'pi\'s own flags follow `--`, as in: pibox run "Fix the tests" -- --model sonnet'
                return BadInput("usage", message, hint)
    elif missing := re.match(r"'(.*)' did not receive required positional arguments: '(\w+)'", message):
        message = f"{missing[1]} needs a {missing[2].upper()}."
    elif number := re.match(r"invalid literal for int.*: (.*)", message):
        message = f"{number[1]} is not a number."
    hint = f"Did you mean `pibox {near[0]}`?" if near else f"See: pibox {f'{command} ' if command else ''}--help"
    return BadInput("usage", message, hint)
