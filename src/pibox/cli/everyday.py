"""Parses `pi`, `shell`, `exec` and a plain `up`. They are typed all day, so they skip Invoke's slow import."""

import re

from pibox.cli.arguments import FLAG, take_value
from pibox.core.errors import BadInput
from pibox.features.box import entering
from pibox.features.box.entering import OWN_FAILURE, Arguments, Flags
from pibox.system.console import Result, present

SHARED_SWITCHES = ("--locked", "--debug", "--native")
SWITCHES = {
    "pi": (*SHARED_SWITCHES, "--detach", "--attach"),
    "shell": SHARED_SWITCHES,
    "exec": SHARED_SWITCHES,
    "up": (*SHARED_SWITCHES, "--json"),
}
OPTIONS = ("--host", "--jobs", "--box", "--cluster")


def parse(name: str, words: list[str]) -> Arguments:
    """pibox's flags come first. The rest begins at `--`, or at the first other argument."""
    flags: Flags = {}
    rest = list(words)
    while rest and (rest[0] in SWITCHES[name] or rest[0].partition("=")[0] in OPTIONS):
        word = rest.pop(0)
        if word in SWITCHES[name]:
            flags[word] = []
        else:
            take_value(word, rest, flags, can_repeat=word.partition("=")[0] == "--host")
    late = rest[rest.index("--") + 1 :] if name == "pi" and "--" in rest and rest[0] != "--" else []
    if late and re.fullmatch(f"{FLAG}|-[a-z]+", late[0]):  # this `--` is pi's own
        message = f"Here, `--` would make pi send {late[0]} to the model as a prompt."
        raise BadInput("usage", message, "Leave out the `--`, or put it before all of pi's arguments.")
    return Arguments(flags, rest[1:] if rest[:1] == ["--"] and name != "up" else rest)


def run_words(name: str, words: list[str], *, debug: bool) -> int | None:
    """Returns the exit status, or None if the command line is one for Invoke."""
    if name != "pi" and words in (["--help"], ["-h"]):  # `pibox pi --help` is pi's own help
        return None
    try:
        arguments = parse(name, words)
    except BadInput as error:
        refusal = Result(error=error)
        return None if name == "up" else present(lambda: refusal, own=OWN_FAILURE)
    return None if name == "up" and arguments.rest else entering.run(name, arguments, debug=debug)
