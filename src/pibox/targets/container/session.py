"""Prepares the user's command in a box."""

import base64
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibox.core.paths import SIGNAL
from pibox.system import terminal
from pibox.system.engine.docker_cli import ANSWER_TIME
from pibox.system.terminal import Session
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys

DETACH_KEYS = "ctrl-^,ctrl-],ctrl-^"  # Docker's own begin with Ctrl-P, which pi and shells use


@contextmanager
def session_in(
    box: Box, folder: Path, command: list[str], keys: Keys, on_terminal: bool, variables: dict[str, str] | None = None
) -> Iterator[Session]:
    """`variables` are pibox's own, and hold no secret."""
    options, there = [f"--detach-keys={DETACH_KEYS}"], box.engine.machine
    # On a busy machine Docker can lose the end of an empty input, and pi would wait for it for good: moby/moby#37870.
    options += [] if terminal.has_empty_input() else ["--interactive"]
    passed, filed = keys.for_box()
    options += [f"--env={name}={value}" for name, value in (variables or {}).items()]
    if on_terminal:
        options += ["--tty", *(f"--env={name}={value}" for name, value in terminal.settings_for_a_box().items())]
    # No value may be on a command line or stored in the container. With a bare name, the CLI takes the value from its
    # own environment. That is unsafe for box.env_file, whose DOCKER_HOST or LD_PRELOAD would then act here.
    options += [] if there.host else [f"--env={name}" for name in passed]
    exports = terminal.exports(filed | passed if there.host else filed)
    name = os.urandom(8).hex()
    signalling = box.as_user.within(SIGNAL, name)
    with ExitStack() as stack:
        if exports:
            file = stack.enter_context(there.private_file(b"PIBOX_EXPORTS=" + base64.b64encode(exports)))
            options.append(f"--env-file={file}")
        argv = box.as_user_in(str(folder), name).argv(*command, options=options)
        yield Session(
            there,
            argv,
            on_terminal,
            lambda which: not signalling.run(which, timeout=ANSWER_TIME, check=False).status,
            signalling.argv("END"),
        )
