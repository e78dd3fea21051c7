"""`pibox --help` and `pibox COMMAND --help`, made from the tasks' docstrings and flags."""

import inspect
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from invoke.collection import Collection

from pibox.cli.commands import GROUPS
from pibox.command.task import Command

WIDTH = 100
INTRODUCTION = """\
pibox sets up the pi coding agent from a pibox.toml, and checks that pi's tools really load.

Usage: pibox COMMAND [FLAGS]

To start, run `pibox init` in your project, then `pibox setup`, then `pibox pi`."""
GLOBAL_FLAGS = {
    "COMMAND --help": "Show a command's flags and examples",
    "--debug": "Show the whole output of a build, and tracebacks",
    "--version": "Show pibox's version",
    "--print-completion-script SHELL": "Print tab completion for bash, zsh or fish",
}


class CommandHelp(NamedTuple):
    summary: str
    details: str
    usage: str
    arguments: dict[str, str]  # the description of each argument and flag, by how it is written
    examples: list[str]


def command_help(namespace: Collection, name: str) -> CommandHelp:
    """A task's docstring has a summary, then any details, then `Examples:` with one command on each line."""
    task: Command = namespace[name]
    prose, _, examples = (inspect.getdoc(task.body) or "").partition("\nExamples:\n")
    summary, _, details = prose.partition("\n")
    context = next(context for context in namespace.to_contexts() if context.name == name)
    positional, flags = {}, {}
    for flag, argument in context.flags.items():
        # A help text starts with the name of its value, if it takes one: "FILE: Write to this file."
        described = task.descriptions[argument.name]
        value, _, text = described.partition(": ") if argument.takes_value else ("", "", described)
        if argument.positional or argument.name == task.bare:
            positional[value if argument.positional else f"[{value}{'...' if argument.kind is list else ''}]"] = text
        else:
            flags[f"{flag} {value}".strip()] = text
    usage = " ".join(["pibox", name, *positional, "[FLAGS]", task.trailing]).strip()
    lines = [line.strip() for line in examples.splitlines()]
    return CommandHelp(summary.removesuffix("."), " ".join(details.split()), usage, positional | flags, lines)


def of_command(namespace: Collection, name: str) -> str:
    found = command_help(namespace, name)
    parts = [f"{found.summary}.", textwrap.fill(found.details, WIDTH), f"Usage: {found.usage}"]
    parts.append(_columns(found.arguments.items()))
    if found.examples:
        parts.append("\n  ".join(["Examples:", *found.examples]))
    return "\n\n".join(filter(None, parts))


def of_all(namespace: Collection) -> str:
    groups = {title: [task.name for task in tasks] for title, tasks in GROUPS.items()}
    listed = {name.replace("_", "-") for names in groups.values() for name in names}
    groups["Developing pibox"] = [name for name in namespace.task_names if name not in listed]
    parts = [INTRODUCTION]
    for title, names in groups.items():
        rows = [(name, command_help(namespace, name).summary) for name in map(namespace.transform, names)]
        if rows:
            parts.append(f"{title}:\n{_columns(rows, 13)}")
    return "\n\n".join([*parts, f"Flags:\n{_columns(GLOBAL_FLAGS.items())}"])


def _columns(rows: Iterable[tuple[str, str]], width: int = 0) -> str:
    pairs = list(rows)
    width = max([width, *(len(name) for name, _ in pairs)])
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=f"  {name:<{width}}  ", subsequent_indent=" " * (width + 4))
        for name, text in pairs
    )
