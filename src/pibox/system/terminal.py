"""Runs the user's own command, wherever that is, with its streams, signals and status."""

import os
import select
import shlex
import signal
import stat
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import IO, NamedTuple

from pibox.system.exec import Exec
from pibox.system.machine import Machine

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
# pi reads these variables to learn what the terminal can do.
VARIABLES = (
    *("TERM", "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "TERM_PROGRAM", "TERMINAL_EMULATOR", "WT_SESSION"),
    *("KITTY_WINDOW_ID", "WEZTERM_PANE", "ITERM_SESSION_ID", "ALACRITTY_WINDOW_ID"),
)
# The watchdog runs its arguments when its stdin closes, unless pibox first sends a line to say that all is well.
WATCHDOG = 'trap "" HUP INT TERM; read -r _ || exec "$@" >/dev/null 2>&1'
CAPTURE_TIME = 3600


class Session(NamedTuple):
    machine: Machine
    command: list[str]
    on_terminal: bool
    # Sends the command a signal by name, and returns whether that worked. None if the command is pibox's own child.
    signal: Callable[[str], bool] | None
    end: list[str] | None = None  # ends a command that would outlive its client
    on_exit: Callable[[int], None] | None = None  # called with the exit status
    beside: Exec | None = None  # in a box: where another command runs next to this one
    name: str = ""  # in a box: the name that `enter` knows it by


def is_attached() -> bool:
    return os.isatty(0) and os.isatty(1)


def has_empty_input(descriptor: int = 0) -> bool:
    """Whether stdin is known to be at its end: /dev/null, an empty file, or a drained pipe with no writer."""
    try:
        found = os.fstat(descriptor)
    except OSError:  # it is closed
        return True
    if stat.S_ISFIFO(found.st_mode):
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return [events for _, events in poller.poll(0)] == [select.POLLHUP]
    return os.path.samestat(found, os.stat(os.devnull)) or (stat.S_ISREG(found.st_mode) and not found.st_size)


def settings_for_a_box() -> dict[str, str]:
    """Returns the variables that tell a box what this terminal can do, and its size."""
    size = "cols {} rows {}".format(*os.get_terminal_size(1))
    return {**{name: os.environ[name] for name in VARIABLES if name in os.environ}, "PIBOX_SIZE": size}


def exports(values: Mapping[str, str]) -> bytes:
    """Returns a shell script that exports the values, so that they need not be on a command line."""
    return os.fsencode("".join(f"export {name}={shlex.quote(value)}\n" for name, value in values.items()))


@contextmanager
def ending_with_us(session: Session) -> Iterator[Callable[[], object]]:
    """Ends the command after the block, or if pibox is killed. Call the yielded function if it ended by itself."""
    if not session.end:
        yield lambda: None
        return
    command, quiet = ["sh", "-c", WATCHDOG, "sh", *session.end], subprocess.DEVNULL
    watchdog = session.machine.spawn(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        yield partial(watchdog.communicate, b"\n", 30)
    finally:
        if watchdog.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                watchdog.communicate(timeout=30)


def attend(session: Session, pass_output_on: Callable[[IO[bytes]], None] | None = None) -> int:
    """Without `pass_output_on`, the command writes straight to pibox's own stdout."""

    def forward(number: int, _: FrameType | None) -> None:
        if session.end and session.on_terminal and number == signal.SIGHUP:
            client.kill()
        elif session.signal:
            if not session.signal(signal.Signals(number).name.removeprefix("SIG")):
                client.kill()
        elif not session.on_terminal:
            os.killpg(client.pid, number)
        elif number not in (signal.SIGINT, signal.SIGQUIT):  # the terminal has sent those itself
            client.send_signal(number)

    there = session.machine
    with ending_with_us(session) as ended_by_itself:
        # Without a terminal of its own, the client must not hear Ctrl-C: it would leave, and the command would stay.
        options = {"start_new_session": not session.on_terminal, "stdout": subprocess.PIPE if pass_output_on else None}
        client = there.spawn(session.command, terminal=session.on_terminal, **options)
        before = {number: signal.getsignal(number) for number in FORWARDED}
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if handler == signal.SIG_IGN else forward)  # as under nohup
        try:
            if pass_output_on and client.stdout:
                pass_output_on(client.stdout)
            status = client.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if 0 <= status < 255 and (is_attached() or not session.on_terminal):
            ended_by_itself()
    if status == 255:  # also what ssh exits with
        there.require()
    status = 128 - status if status < 0 else status
    if session.on_exit:
        session.on_exit(status)
    return status


def capture(session: Session) -> tuple[int, str]:
    """Runs the command with no input, and returns its status and output."""
    with ending_with_us(session) as ended_by_itself:
        merged = ["sh", "-c", 'exec "$@" 2>&1', "sh", *session.command]
        done = session.machine.run(merged, timeout=CAPTURE_TIME, check=False)
        ended_by_itself()
    if session.on_exit:
        session.on_exit(done.status)
    return done.status, done.stdout.decode("utf-8", "replace").rstrip("\n")
