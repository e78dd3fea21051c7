"""Makes the starts on one volume take turns. The kernel frees the lock of one that is killed."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .actions import Obstacle
from .places import Places

WAIT_LIMIT = 30


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def one_at_a_time(places: Places) -> Iterator[None]:
    os.makedirs(places.ours, exist_ok=True)
    descriptor = os.open(places.ours, os.O_RDONLY)
    deadline = time.monotonic() + WAIT_LIMIT
    try:
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Obstacle(f"Another container or pibox command has kept {places.ours} locked for {WAIT_LIMIT} s.")
            time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)
