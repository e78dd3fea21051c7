"""Starts pi with the probe. pi's start takes most of a verify, so this module imports nothing slow."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from pibox.core import resources
from pibox.core.errors import BadInput
from pibox.system import machine
from pibox.system.engine.user_exec import UserExec

TIME_LIMIT = 930  # checks/ask_pi.py gives up 30 s earlier, so this ends only a docker or ssh client that is stuck

Probe = IO[bytes]  # the output of a probe that is running


class Subject(NamedTuple):
    """What is checked, and how the checks reach it."""

    command_prefix: list[str]  # runs a command there as the user, without their keys
    uid: int
    gid: int
    opt: str = "/opt"
    python: str = "/usr/bin/python3"
    native: dict[str, Any] | None = None

    @classmethod
    def in_container(cls, container: UserExec) -> "Subject":
        return cls(container.prefix(["--interactive"]), container.uid, container.gid)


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
def probing(subject: Subject) -> Iterator[Probe]:
    """Runs checks/ask_pi.py on the target. The checks read its output, and judge it."""
    command = [*subject.command_prefix, subject.python, "-IS", "-c", *ask_pi_arguments()]
    with subprocess.Popen(
        [*machine.current().prefix(), *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as client:
        assert client.stdout
        timer = threading.Timer(TIME_LIMIT, client.kill)
        timer.start()
        try:
            yield client.stdout
        finally:
            timer.cancel()
            client.terminate()
