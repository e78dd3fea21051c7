"""Starts pi with the probe. pi's start takes most of a verify, so this module imports nothing slow."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from pibox.core import resources
from pibox.core.errors import BadInput
from pibox.system.exec import Exec, Stream

TIME_LIMIT = 930  # checks/ask_pi.py gives up 30 s earlier, so this ends only a docker or ssh client that is stuck

SUPPORTED_PI = ("0.83.0", "1.12.0")  # the tests run on the oldest and the newest
# The first prompt has pi run a tool, so that the hooks around a call run too. See checks/turn.mjs.
SCRIPT: Sequence[dict[str, Any]] = (
    {"prompt": "Please read one small file.", "tool": "read"},
    {"prompt": "Now say that you are done."},
)
TURN_MODULES = ("turn.mjs", "turn-edits.mjs", "turn-model.mjs")


class Probe(NamedTuple):
    """One that is running."""

    stream: Stream
    is_waiting: bool  # to be told which tools to expect

    def output(self, wanted: Mapping[str, Sequence[str]]) -> IO[bytes]:
        """`wanted` has the tools by the folder of their package."""
        if self.is_waiting:
            with suppress(BrokenPipeError):  # its output then says what happened
                self.stream.stdin.write(json.dumps(wanted).encode() + b"\n")
        self.stream.end_input()
        return self.stream.stdout


class Subject(NamedTuple):
    """What is checked, and how the checks reach it."""

    exec: Exec  # as the user, without their keys
    uid: int
    gid: int
    opt: str = "/opt"
    python: str = "/usr/bin/python3"
    native: dict[str, Any] | None = None


class TurnPlan(NamedTuple):
    """Has the probe also send prompts through pi, to a scripted model. Only for a home that will be thrown away."""

    calls: Sequence[dict[str, Any]] = ()  # the [[checks]] that have a `tool`
    starts: int = 1  # how often pi's start is timed
    must_pass: bool = False  # otherwise a fault is a warning

    @property
    def steps(self) -> list[dict[str, Any]]:
        calls = ({"tool": each["tool"], "input": each["input"]} for each in self.calls)
        return [*SCRIPT, *({"prompt": "Call a tool.", "is_check": True, **call} for call in calls)]

    def encoded(self) -> bytes:
        modules = {name: (resources.CHECKS / name).read_text("utf-8") for name in TURN_MODULES}
        return json.dumps({"modules": modules, "steps": self.steps, "starts": self.starts}).encode()


def probe_timeout() -> int:
    """Seconds that pi may go without progress before the probe calls it hung."""
    text = os.environ.get("PIBOX_PROBE_TIMEOUT") or "30"
    if not text.isdecimal() or int(text) < 1:
        raise BadInput("config", "PIBOX_PROBE_TIMEOUT must be a whole number of seconds.", "Correct or unset it.")
    return int(text)


def ask_pi_arguments() -> list[str]:
    """Returns what follows `python -c` to run checks/ask_pi.py."""
    return [
        *((resources.CHECKS / name).read_text("utf-8") for name in ("ask_pi.py", "probe.mjs")),
        str(probe_timeout()),
    ]


@contextmanager
def probing(subject: Subject, turn: TurnPlan | None = None) -> Iterator[Probe]:
    """Runs checks/ask_pi.py on the target. The checks read its output, and judge it."""
    command = [subject.python, "-IS", "-c", *ask_pi_arguments(), "turn" if turn else "wanted"]
    with subject.exec.stream(*command, stdin=True, merged=True, timeout=TIME_LIMIT, check=False) as probe:
        if turn:
            with suppress(BrokenPipeError):
                probe.stdin.write(turn.encoded())
            probe.end_input()
        yield Probe(probe, is_waiting=not turn)
