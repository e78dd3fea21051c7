"""`pibox --help` and `pibox COMMAND --help`, made from the tasks' docstrings and flags."""

import inspect
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from invoke.collection import Collection

from pibox.cli.commands import EVERYDAY, GROUPS
from pibox.command.task import Command

WIDTH = 100
INTRODUCTION = """\
pibox sets up the pi coding agent from a pibox.toml, and checks that pi's tools really load.

Usage: pibox COMMAND [FLAGS]

To start, run `pibox pi` in your project. It sets up whatever is missing."""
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
    """Describes the everyday commands, and only names the others."""

    def described(names: Iterable[str]) -> str:
        return _columns((name, command_help(namespace, name).summary) for name in names)

    everyday = [namespace.transform(task.name) for task in EVERYDAY]
    groups = {title: [namespace.transform(task.name) for task in tasks] for title, tasks in GROUPS.items()}
    others = {title: ", ".join(name for name in names if name not in everyday) for title, names in groups.items()}
    parts = [INTRODUCTION, f"Everyday commands:\n{described(everyday)}"]
    parts.append(f"More commands:\n{_columns(row for row in others.items() if row[1])}")
    if for_developers := [name for name in namespace.task_names if not any(name in each for each in groups.values())]:
        parts.append(f"Developing pibox:\n{described(for_developers)}")
    return "\n\n".join([*parts, f"Flags:\n{_columns(GLOBAL_FLAGS.items())}"])


def _columns(rows: Iterable[tuple[str, str]]) -> str:
    pairs = list(rows)
    width = max((len(name) for name, _ in pairs), default=0)
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=f"  {name:<{width}}  ", subsequent_indent=" " * (width + 4))
        for name, text in pairs
    )
