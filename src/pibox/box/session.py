"""The user's command in a box."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from pibox import engine, machine, terminal
from pibox.box.state import Box, existing_box
from pibox.terminal import Session
from pibox.workspace import Workspace

DETACH_KEYS = "ctrl-^,ctrl-],ctrl-^"  # Docker's own begin with Ctrl-P, which pi and shells use
BOX_GONE = (1, 126, 137)  # what the CLI then exits with, as a command may too


@contextmanager
def session_in(
    box: Box, workspace: Workspace, command: list[str], pass_env: list[str], on_terminal: bool
) -> Iterator[Session]:
    # A bare name has the CLI take the value from its environment, so no value is in an argv or in the container.
    options = ["--interactive", f"--detach-keys={DETACH_KEYS}", *(f"--env={n}" for n in pass_env if n in os.environ)]
    if on_terminal:
        options += ["--tty", *(f"--env={n}={os.environ[n]}" for n in terminal.VARIABLES if n in os.environ)]
        options.append("--env=PIBOX_SIZE=cols {} rows {}".format(*os.get_terminal_size(1)))
    name, there = os.urandom(8).hex(), machine.current()
    argv = [*box.target._replace(workdir=str(terminal.starting_folder(workspace))).prefix(options, name), *command]

    def signal(which: str) -> bool:
        return not engine.run(*box.target.prefix()[1:], "/opt/pibox/bin/signal", name, which).returncode

    if there.host and (variables := terminal.exports(pass_env)):
        with there.private_file(variables) as file:
            yield Session(["sh", "-c", '. "$0"; rm "$0"; exec "$@"', file, *argv], on_terminal, signal)
    else:
        yield Session(argv, on_terminal, signal)


def show_logs(workspace: Workspace, *, follow: bool) -> int:
    command = engine.argv("logs", *(["--follow"] if follow else []), existing_box(workspace).id)
    status = subprocess.run(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, timeout=None if follow else 120
    )
    if status.returncode:
        engine.require()
    return status.returncode


def logs_text(workspace: Workspace) -> str:
    done = engine.run("logs", existing_box(workspace).id)
    return (done.stdout + done.stderr).decode("utf-8", "replace").strip()
