"""Refuses a command line of which Invoke would drop or misread a part. Every command's arguments pass through here.

The fast path imports this module, so it must import nothing slow.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pibox.core.errors import BadInput
from pibox.features.box.entering import Flags

if TYPE_CHECKING:
    from invoke.collection import Collection
    from invoke.parser.context import ParserContext


PLACES = ("--host", "--cluster", "--native", "--box")
FLAG = r"--[a-z][\w-]*(=.*)?"
ONE_ONLY = {"prompt": "Put the prompt in quotes.", "snapshot": "Paths come after `--`."}


class UnknownFlag(ValueError):
    """It has Invoke's own wording. Invoke itself would take such a flag for an argument that is still missing."""


class Call(NamedTuple):
    """One command of a command line."""

    context: ParserContext
    flags: Flags

    @property
    def name(self) -> str:
        return str(self.context.name)

    @property
    def help(self) -> str:
        return f"See: pibox {self.name} --help"


def take_value(word: str, rest: list[str], flags: Flags, *, can_repeat: bool) -> None:
    """Adds a flag's value to `flags`. The value follows a `=` in `word`, or is taken from the start of `rest`."""
    flag, joined, value = word.partition("=")
    if not joined and rest and rest[0] != "--" and not re.fullmatch(FLAG, rest[0]):
        value = rest.pop(0)
    if not value.strip():
        raise BadInput("usage", f"{flag} needs a value.")
    if not can_repeat and flags.get(flag, [value]) != [value]:
        raise BadInput("usage", f"{flag} takes one value, and got both {flags[flag][0]!r} and {value!r}.")
    flags[flag] = [*flags.get(flag, []), value] if can_repeat else [value]


def for_invoke(words: Sequence[str], passed_on: Sequence[str] | None, namespace: Collection) -> list[str]:
    """Returns the words with a flag before each value. `passed_on` is what follows `--`, if that was given.

    A word that is left over stays as it is, and Invoke refuses it.
    """
    contexts = {context.name: context for context in namespace.to_contexts()}
    calls: list[Call] = []
    rest, spelled = list(words), []
    while rest:
        word, call = rest.pop(0), calls[-1] if calls else None
        if re.match(r"-\S*$|--[\w-]+=", word):  # a prompt may start with a dash too
            spelled += _flag(call, word, rest) if call else [word]
        elif call and (flag := _flag_for(call, word, namespace)):
            spelled += _flag(call, f"{flag}={word}", rest)
        else:
            calls += [Call(contexts[word], {})] if word in contexts else []
            spelled.append(word)
    if passed_on is not None:
        _require_taken(calls[-1] if calls else None, passed_on, namespace)
    _require_one_target(calls)
    return spelled


def _flag(call: Call, word: str, rest: list[str]) -> list[str]:
    flag, joined, _ = word.partition("=")
    if flag not in call.context.flags:
        raise UnknownFlag(f"No idea what '{flag}' is!")
    argument = call.context.flags[flag]
    if not argument.takes_value:
        if joined:
            raise BadInput("usage", f"{flag} takes no value.", call.help)
        call.flags[flag] = []
        return [word]
    before = call.flags.get(flag)
    take_value(word, rest, call.flags, can_repeat=argument.kind is list)
    if (value := call.flags[flag][-1]) in call.context.flags:
        raise BadInput("usage", f"{flag} needs a value, and {value} is a flag.")
    return [] if call.flags[flag] == before else [flag, value]


def _flag_for(call: Call, word: str, namespace: Collection) -> str | None:
    """Returns the flag for a word that was given without one, or None if the command takes no more such words."""
    missing = (each.name for each in call.context.positional_args if f"--{each.name}" not in call.flags)
    if not (name := next(missing, namespace[call.name].bare)):
        return None
    if not word.strip():
        raise BadInput("usage", f"The {name.upper()} of {call.name} is empty.", call.help)
    if f"--{name}" in call.flags and call.context.args[name].kind is not list:
        if call.name == "login" and "--key" in call.flags:  # the word is probably the key
            raise BadInput("usage", "--key takes no value.", "pibox asks for the key, or reads it from stdin.")
        message = f"{call.name} takes one {name.upper()}, and also got {word!r}."
        raise BadInput("usage", message, ONE_ONLY.get(name, call.help))
    return f"--{name}"


def _require_taken(last: Call | None, passed_on: Sequence[str], namespace: Collection) -> None:
    """What follows `--` belongs to the last command."""
    if not last:
        raise BadInput("usage", "A command must come before `--`.", "See: pibox --help")
    trailing = namespace[last.name].trailing
    if not trailing:
        hint = f"Leave out the `--`. {last.help}"
        raise BadInput("usage", f"{last.name} takes nothing after `--`.", hint)
    # With no path, a command would act on everything. That is not what a script with an empty variable meant.
    if "PATH" in trailing and not (passed_on and all(passed_on)):
        raise BadInput("usage", f"{last.name} needs a path after `--`, and none of them may be empty.", last.help)


def _require_one_target(calls: Sequence[Call]) -> None:
    """A flag belongs to the command before it, so `down up --host nas` would remove the local box.

    A command that is given twice is plainly meant for two targets.
    """
    for flag in (*PLACES, "--worktree"):
        for chosen in (call for call in calls if flag in call.flags):
            for other in (call for call in calls if call.name != chosen.name and _is_elsewhere(call, chosen, flag)):
                given = " ".join([flag, *chosen.flags[flag][:1]])
                message = (
                    f"{chosen.name} has {given}, and {other.name} does not, so they would work on different targets."
                )
                hint = "Choose the target after each command, or run them one at a time."
                raise BadInput("usage", message, hint, unchanged=True)


def _is_elsewhere(call: Call, chosen: Call, flag: str) -> bool:
    works_on_a_box = "--box" in call.context.flags
    if "--worktree" in (flag, *call.flags) and flag in ("--worktree", "--box"):  # which names a box too
        return works_on_a_box and not {"--worktree", "--box"} & {*call.flags}
    is_same = flag in call.flags and {*call.flags[flag]} == {*chosen.flags[flag]}
    return (works_on_a_box or flag in call.context.flags) and not is_same
