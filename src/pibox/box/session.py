"""The user's command in a box."""

import base64
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibox import engine, machine, terminal
from pibox.box.keys import Keys
from pibox.box.state import Box, existing_box
from pibox.terminal import Session
from pibox.workspace import Workspace

DETACH_KEYS = "ctrl-^,ctrl-],ctrl-^"  # Docker's own begin with Ctrl-P, which pi and shells use
BOX_GONE = (1, 126, 137)  # what the CLI then exits with, as a command may too


@contextmanager
def session_in(
    box: Box, folder: Path, command: list[str], keys: Keys, on_terminal: bool, *, converging: bool = False
) -> Iterator[Session]:
    options, there = ["--interactive", f"--detach-keys={DETACH_KEYS}"], machine.current()
    passed, filed = keys.for_box()
    options += ["--env=PIBOX_CONVERGE=1"] if converging else []  # which spares an exec of its own
    if on_terminal:
        options += ["--tty", *(f"--env={n}={os.environ[n]}" for n in terminal.VARIABLES if n in os.environ)]
        options.append("--env=PIBOX_SIZE=cols {} rows {}".format(*os.get_terminal_size(1)))
    # No value is in an argv or in the container. A bare name has the CLI take one from its own environment, which
    # will not do for a file's: a DOCKER_HOST or LD_PRELOAD in it would act on the host.
    options += [] if there.host else [f"--env={name}" for name in passed]
    exports = terminal.exports(filed | passed if there.host else filed)
    name = os.urandom(8).hex()
    signalling = [*box.target.prefix(), "/opt/pibox/bin/signal", name]
    with ExitStack() as stack:
        if exports:
            file = stack.enter_context(there.private_file(b"PIBOX_EXPORTS=" + base64.b64encode(exports)))
            options.append(f"--env-file={file}")
        argv = [*box.target._replace(workdir=str(folder)).prefix(options, name), *command]
        yield Session(
            argv, on_terminal, lambda which: not engine.run(*signalling[1:], which).returncode, [*signalling, "END"]
        )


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
