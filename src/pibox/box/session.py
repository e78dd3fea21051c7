"""Runs the user's command in a box, with its streams, signals and status."""

import os
import signal
import subprocess
from pathlib import Path
from types import FrameType

from pibox import engine
from pibox.box.state import Box, existing_box
from pibox.workspace import Workspace

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
TERMINAL_VARIABLES = ("TERM", "COLORTERM")
DETACH_KEYS = "ctrl-^,ctrl-],ctrl-^"  # Docker's own begin with Ctrl-P, which pi and shells use


def run_in(box: Box, workspace: Workspace, command: list[str], pass_env: list[str]) -> int:
    on_terminal = os.isatty(0) and os.isatty(1)
    # A bare name has the CLI take the value from its environment, so no value is in an argv or in the container.
    names = [*pass_env, *(TERMINAL_VARIABLES if on_terminal else ())]
    options = ["--interactive", f"--detach-keys={DETACH_KEYS}", *(f"--env={n}" for n in names if n in os.environ)]
    target = box.target._replace(workdir=str(Path.cwd() if workspace.holds(Path.cwd()) else workspace.root))
    session = os.urandom(8).hex()

    def forward(number: int, _: FrameType | None) -> None:
        name = signal.Signals(number).name.removeprefix("SIG")
        if engine.run(*box.target.prefix()[1:], "/opt/pibox/bin/signal", session, name).returncode:
            client.kill()

    # Without a terminal of its own, the CLI must not hear Ctrl-C: it would leave, and the command would stay.
    client = subprocess.Popen(
        [*target.prefix([*options, *(["--tty"] if on_terminal else [])], session), *command],
        start_new_session=not on_terminal,
    )
    before = {number: signal.getsignal(number) for number in FORWARDED}
    for number, handler in before.items():
        signal.signal(number, signal.SIG_IGN if handler == signal.SIG_IGN else forward)  # as under nohup
    try:
        status = client.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if status in (1, 126, 137):  # also what the CLI exits with when the box has gone
        existing_box(workspace, running=True)
    return 128 - status if status < 0 else status


def show_logs(workspace: Workspace, *, follow: bool) -> int:
    command = ["docker", "logs", *(["--follow"] if follow else []), existing_box(workspace).id]
    return subprocess.run(command, stderr=subprocess.STDOUT, timeout=None if follow else 120).returncode
