"""Lets one process at a time change a folder. The kernel frees the lock of a process that is killed."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from .places import Places
from .protocol import EntryError

WAIT_LIMIT = 30


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def folder_locked(folder: str, wait_limit: int) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + wait_limit
    try:
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise EntryError(f"Another container or pibox command has kept {folder} locked for {wait_limit} s.")
            time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def one_at_a_time(places: Places) -> AbstractContextManager[None]:
    return folder_locked(places.ours, WAIT_LIMIT)
