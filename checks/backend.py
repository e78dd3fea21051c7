"""A testinfra host behind any command prefix. It tells a command that fails from a target that does not answer."""

from __future__ import annotations

import os
import re
import secrets
import selectors
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NoReturn

from testinfra.backend.base import BaseBackend
from testinfra.host import Host

from .verdicts import could_not_ask

OUTPUT_LIMIT = 32 * 2**20  # for each of stdout and stderr


class PrefixBackend(BaseBackend):  # type: ignore[misc]
    """Sends every command to one shell on the target, because starting a `docker exec` takes longer than most."""

    NAME = "pibox"

    def __init__(self, prefix: list[str]) -> None:
        super().__init__("target")
        self.prefix = prefix
        self._shell: subprocess.Popen[bytes] | None = None

    def run(self, command: str, *args: str, timeout: int = 60, **_: Any) -> Any:
        # Only a status that follows the marker counts. testinfra's own backends take a stopped container's exit
        # status for the command's.
        command, marker = self.get_command(command, *args), secrets.token_hex(8)
        script = f"sh -c {shlex.quote(command)} </dev/null; echo {marker}$?; echo {marker}0 >&2\n"
        ending = re.compile(rf"{marker}(\d+)\n".encode())
        stdout, stderr = self._exchange(os.fsencode(script), ending, timeout)
        if not (status := ending.search(stdout)):
            self.close()
            could_not_ask(f"The target did not answer: {self.decode(stderr or stdout).strip()[-300:]}")
        return self.result(int(status[1]), command.encode(), stdout[: status.start()], ending.split(stderr)[0])

    def _exchange(self, script: bytes, ending: re.Pattern[bytes], timeout: int) -> tuple[bytes, bytes]:
        """Sends the script, and reads stdout and stderr until each has ended or shows `ending`."""
        pipe, deadline = subprocess.PIPE, time.monotonic() + timeout
        shell = self._shell = self._shell or subprocess.Popen(
            [*self.prefix, "sh"], stdin=pipe, stdout=pipe, stderr=pipe
        )
        assert shell.stdin and shell.stdout and shell.stderr
        os.set_blocking(shell.stdin.fileno(), False)
        received: dict[IO[bytes], bytearray] = {shell.stdout: bytearray(), shell.stderr: bytearray()}
        with selectors.DefaultSelector() as waiting:
            waiting.register(shell.stdin, selectors.EVENT_WRITE)
            for stream, content in received.items():
                waiting.register(stream, selectors.EVENT_READ, content)
            while waiting.get_map():
                if time.monotonic() > deadline:
                    self._give_up(f"The target did not answer in {timeout} s.")
                for key, _ in waiting.select(1):
                    if key.data is None:
                        script = _write_some(key.fd, script)
                        is_done = not script
                    else:
                        key.data.extend(block := os.read(key.fd, 2**16))
                        is_done = not block or bool(ending.search(key.data[-len(block) - 32 :]))
                        if len(key.data) > OUTPUT_LIMIT:
                            self._give_up(f"The target printed more than the limit of {OUTPUT_LIMIT // 2**20} MiB.")
                    if is_done:
                        waiting.unregister(key.fileobj)
        return bytes(received[shell.stdout]), bytes(received[shell.stderr])

    def _give_up(self, message: str) -> NoReturn:
        if self._shell:
            self._shell.kill()
        self.close()
        could_not_ask(message)

    def close(self) -> None:
        """Ends the shell. The next command starts a new one."""
        shell, self._shell = self._shell, None
        if shell and shell.stdin:
            shell.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                shell.wait(5)
            shell.kill()

    def decode(self, data: bytes) -> str:
        return data.decode("utf-8", "replace")


def _write_some(descriptor: int, content: bytes) -> bytes:
    """Returns what is left to write."""
    try:
        return content[os.write(descriptor, content) :]
    except BrokenPipeError:
        return b""


@contextmanager
def connect(prefix: list[str]) -> Iterator[Host]:
    backend = PrefixBackend(prefix)
    host = Host(backend)
    backend.set_host(host)
    try:
        yield host
    finally:
        backend.close()
