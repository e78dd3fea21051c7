"""Runs a program on this machine to its end, and reads a stream of any length."""

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

from pibox.core.errors import StepFailed

log = logging.getLogger(__name__)

Input = bytes | IO[bytes]
HEARTBEAT = 10  # seconds
BLOCK, LINE_LIMIT = 2**20, 2**14


class TimedOut(StepFailed):
    """A program did not finish in time."""

    def __init__(self, code: str, command: Sequence[str], timeout: float) -> None:
        super().__init__(code, f"`{_name(command)}` did not finish in {timeout:.0f} s.")


class Done(NamedTuple):
    command: Sequence[str]
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode("utf-8", "replace").strip()

    @property
    def stderr_tail(self) -> str:
        """The end of the error output, without the log lines that Podman puts before an error."""
        output = (self.stderr or self.stdout).decode("utf-8", "replace").strip()
        return ("\n".join(line for line in output.splitlines() if not line.startswith('time="')) or output)[-1500:]

    def checked(self, code: str = "os", hint: str = "") -> "Done":
        if self.status:
            raise StepFailed(code, f"`{_name(self.command)}` failed: {self.stderr_tail}", hint)
        return self


def run(
    command: Sequence[str],
    *,
    timeout: float,
    stdin: Input = b"",
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    code: str = "os",
    stdout: IO[bytes] | None = None,
) -> Done:
    """Captures the output, unless it goes to the file `stdout`. `code` is the error code of a failure or a time-out."""
    data, file = (stdin, None) if isinstance(stdin, bytes) else (None, stdin)
    try:
        ended = subprocess.run(
            command,
            input=data,
            stdin=file,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=timeout,
            env=env,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(code, command, timeout) from None
    done = Done(command, ended.returncode, ended.stdout or b"", ended.stderr)
    return done.checked(code) if check else done


def _name(command: Sequence[str]) -> str:
    return " ".join([os.path.basename(command[0]), *(word for word in command[1:2] if word.isalpha())])


class LastOutput:
    """Reads a pipe in the background and keeps its end. A program blocks once a pipe that nobody reads is full."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe
        self._end = b""
        self._reader = threading.Thread(target=self._read, args=[pipe], daemon=True)
        self._reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        while block := os.read(pipe.fileno(), 2**16):
            self._end = (self._end + block)[-3000:]

    def text(self) -> str:
        """Call this once the program is ending. It waits only briefly, because a child of it may keep the pipe open."""
        self._reader.join(5)
        return self._end.decode("utf-8", "replace").strip()


@contextmanager
def time_limit(seconds: float, end: Callable[[], object]) -> Iterator[None]:
    """Calls `end` if the block lasts longer than that. It is for a process whose output is read as it comes."""
    timer = threading.Timer(seconds, end)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def heartbeat(doing: Callable[[], str]) -> Iterator[None]:
    """Says every few seconds what the block is doing, so that a long step does not look stuck."""
    ended, began = threading.Event(), time.monotonic()

    def beat() -> None:
        while not ended.wait(max(HEARTBEAT, (time.monotonic() - began) / 4)):
            log.info("  Still working after %.0f s: %s", time.monotonic() - began, doing())

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def blocks(source: IO[bytes], doing: str) -> Iterator[bytes]:
    """Yields a stream in blocks, and logs the progress every few seconds."""
    log.info("%s", doing)
    total, next_word = 0, time.monotonic() + 2
    while block := source.read(BLOCK):
        yield block
        total += len(block)
        if time.monotonic() > next_word:
            log.info("%s: %s", doing, size_text(total))
            next_word = time.monotonic() + 5


def show_lines(stream: IO[bytes] | None, show: Callable[[str], None]) -> None:
    while stream and (line := stream.readline(LINE_LIMIT)):
        show(line.decode("utf-8", "replace").rstrip("\n"))
