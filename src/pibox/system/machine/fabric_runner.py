"""Runs commands with Fabric over a ControlMaster.

Fabric's own connection, through paramiko, accepts unknown and changed host keys, and knows only part of the user's ssh
config.
"""

import os
import select
import shlex
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, Protocol

import fabric
from invoke.exceptions import CommandTimedOut
from invoke.runners import Local

from pibox.core.process import Done, TimedOut
from pibox.system.machine.ssh_exec import LOST

BYTES = "latin-1"  # Invoke decodes each block by itself, which would break UTF-8 at a block's edge
MARKER = os.urandom(8).hex()


class Login(Protocol):
    """What Fabric needs of `ssh.ControlMaster`."""

    def wait(self) -> None: ...

    def marked(self, command: list[str], marker: str) -> list[str]: ...


class _OverSsh(Local):
    read_chunk_size = 2**16
    input_sleep = 0.002

    def __init__(self, context: Any, **_: Any) -> None:
        super().__init__(context)

    def start(self, command: str, shell: str, env: dict[str, Any]) -> None:
        # The process gets its stdin whole: Invoke's own copying moves 100 bytes a second.
        given, pipe = self.context.stdin, subprocess.PIPE
        argv = self.context.master.marked(shlex.split(command), MARKER)
        self.process = subprocess.Popen(
            argv, stdin=pipe if isinstance(given, bytes) else given, stdout=pipe, stderr=pipe
        )
        if isinstance(given, bytes):
            threading.Thread(target=self._feed, args=(given,), daemon=True).start()

    def _feed(self, content: bytes) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError), self.process.stdin as stdin:
            stdin.write(content)

    def read_proc_stdout(self, num_bytes: int) -> bytes | None:
        return self._read(self.process.stdout, num_bytes)

    def read_proc_stderr(self, num_bytes: int) -> bytes | None:
        return self._read(self.process.stderr, num_bytes)

    def _read(self, pipe: IO[bytes] | None, count: int) -> bytes | None:
        """Reads until the client has ended. The ControlMaster also holds the pipe, so it may never close."""
        assert pipe
        while True:
            has_ended = self.process.poll() is not None
            if select.select([pipe], [], [], 0 if has_ended else 0.1)[0]:
                return os.read(pipe.fileno(), count)
            if has_ended:
                return None

    def send_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        self.kill()
        raise interrupt

    def kill(self) -> None:
        self.process.terminate()

    def respond(self, buffer_: list[str]) -> None:
        pass


class _Connection(fabric.Connection):  # type: ignore[misc]
    master: Login | None = None
    stdin: bytes | IO[bytes] = b""

    def open(self) -> None:
        assert self.master
        self.master.wait()


def run(master: Login, command: Sequence[str], stdin: bytes | IO[bytes], timeout: float) -> Done:
    # `lazy` keeps every fabric.yaml and INVOKE_ variable out.
    connection = _Connection("host", config=fabric.Config(lazy=True, overrides={"runners": {"remote": _OverSsh}}))
    connection.master, connection.stdin = master, stdin
    try:
        result = connection.run(
            shlex.join(command), in_stream=False, hide=True, warn=True, encoding=BYTES, timeout=timeout
        )
    except CommandTimedOut:
        raise TimedOut("host-timeout", command, timeout) from None
    # With no marker, the command never started, and what ssh or the shell said is the reason.
    noise, started, out = result.stdout.partition(MARKER)
    output = result.stderr.split(MARKER, 1)[-1] + ("" if started else noise)
    status = result.exited if result.exited >= 0 else LOST
    return Done(command, status, out.encode(BYTES), output.encode(BYTES))
