"""Runs the user's own command, wherever that is, with its streams, signals and status."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from pibox import machine
from pibox.workspace import Workspace

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
VARIABLES = ("TERM", "COLORTERM")
CAPTURE_TIME = 3600


class Session(NamedTuple):
    command: list[str]  # on the current machine
    on_terminal: bool
    # Sends the command a signal by name, and says whether it could. None where the command is our own child.
    signal: Callable[[str], bool] | None


def is_attached() -> bool:
    return os.isatty(0) and os.isatty(1)


def starting_folder(workspace: Workspace) -> Path:
    return Path.cwd() if not workspace.away and workspace.holds(Path.cwd()) else workspace.folder


def exports(names: list[str]) -> bytes:
    """For a private file: no value may be in an argv."""
    return os.fsencode("".join(f"export {n}={shlex.quote(os.environ[n])}\n" for n in names if n in os.environ))


def attend(session: Session) -> int:
    def forward(number: int, _: FrameType | None) -> None:
        if session.signal:
            if not session.signal(signal.Signals(number).name.removeprefix("SIG")):
                client.kill()
        elif not session.on_terminal:
            os.killpg(client.pid, number)
        elif number not in (signal.SIGINT, signal.SIGQUIT):  # the terminal has sent those itself
            client.send_signal(number)

    there = machine.current()
    # Without a terminal of its own, the client must not hear Ctrl-C: it would leave, and the command would stay.
    command = [*there.prefix(terminal=session.on_terminal), *session.command]
    client = subprocess.Popen(command, start_new_session=not session.on_terminal)
    before = {number: signal.getsignal(number) for number in FORWARDED}
    for number, handler in before.items():
        signal.signal(number, signal.SIG_IGN if handler == signal.SIG_IGN else forward)  # as under nohup
    try:
        status = client.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if status == 255:  # also what ssh exits with
        there.require()
    return 128 - status if status < 0 else status


def capture(session: Session) -> tuple[int, str]:
    """For several hosts at once: no input, and the output at the end."""
    done = machine.current().run(["sh", "-c", 'exec "$@" 2>&1', "sh", *session.command], timeout=CAPTURE_TIME)
    return done.returncode, done.stdout.decode("utf-8", "replace").rstrip("\n")
