"""Atomic writes, and locks between pibox processes."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pibox.core import inputs

LOCK_WAIT = 3600  # the holder may be building an image


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replaces a symlink at `path` and never follows it: the agent can plant one in the workspace."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        draft.replace(path)
        inputs.wrote(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def flock(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a lock between pibox processes. The kernel releases it even if the holder is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for attempt in range(LOCK_WAIT * 20):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if attempt == 20:
                    on_wait()
                time.sleep(0.05)
        else:
            raise TimeoutError(f"another pibox has held {path} for an hour")
        yield
