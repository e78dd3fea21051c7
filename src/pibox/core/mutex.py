"""Locks between pibox processes."""

import fcntl
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from pibox.core.errors import StepFailed

log = logging.getLogger(__name__)

WAIT_LIMIT = 3600  # the holder may be building an image
QUIET_TIME = 1

_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


@contextmanager
def flock(path: Path, subject: str = "a shared file") -> Iterator[None]:
    """Holds a lock, which the kernel releases even if the holder is killed. Its holder can take it again.

    `subject` names what the lock protects, for the message of a command that has to wait.
    """
    if path in _held.get():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        _acquire(file, subject)
        command = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
        with suppress(OSError):  # the lock also works on a full disk
            file.truncate(0)
            file.write(os.fsencode(f"`pibox {command}` (process {os.getpid()})"))
        before = _held.get()
        _held.set(before | {path})
        try:
            yield
        finally:
            _held.set(_held.get() - {path})


def is_held(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _acquire(file: BinaryIO, subject: str) -> None:
    began, announced = time.monotonic(), ""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        waited, holder = time.monotonic() - began, os.fsdecode(os.pread(file.fileno(), 200, 0)) or "another pibox"
        if waited > WAIT_LIMIT:
            message = f"{holder} has been working on {subject} for over an hour."
            raise StepFailed("busy", message, "Wait for it or stop it, and run this again.")
        if waited > QUIET_TIME and holder != announced and not holder.endswith(f"(process {os.getpid()})"):
            log.info("Waiting for %s to finish with %s", holder, subject)
            announced = holder
        time.sleep(0.05)
