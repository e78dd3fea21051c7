"""Observe, plan, apply: the one routine that brings a home directory to what a manifest wants."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from . import settings_file
from .actions import Obstacle, Report
from .apply import apply
from .manifest import Manifest
from .observe import observe
from .places import Places
from .plan import plan

WAIT_LIMIT = 30
CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk is full (over quota)",
    errno.EROFS: "it is on a read-only mount",
    errno.EACCES: "it is read-only or closed to this user",
}


def converge(manifest: Manifest, places: Places, *, dry_run: bool = False) -> Report:
    """Never raises for what it finds: the user needs a shell most when their volume is broken."""
    try:
        if dry_run:
            return plan(manifest, observe(places, settings_file.read(places.settings))).report
        os.makedirs(places.ours, exist_ok=True)
        with _one_at_a_time(places.ours):
            return _converge(manifest, places)
    except Obstacle as obstacle:
        problem = str(obstacle)
    except RecursionError:
        problem = f"{places.settings} is nested too deeply to read. It is untouched."
    except OSError as error:
        cause = CAUSES.get(error.errno or 0, error.strerror)
        problem = f"Cannot update {error.filename or places.agent}: {cause}. Nothing is half written."
    return Report([], [], [problem])


def _converge(manifest: Manifest, places: Places) -> Report:
    lock = partial(settings_file.pi_lock, places.settings)
    # The slow part, writing and syncing, happens outside pi's lock, unless pi keeps getting in first.
    for _ in range(3):
        with lock():
            settings = settings_file.read(places.settings)
        seen = observe(places, settings)
        planned = plan(manifest, seen)
        if apply(planned, seen, lock):
            return planned.report
    with lock():
        seen = observe(places, settings_file.read(places.settings))
        planned = plan(manifest, seen)
        if not apply(planned, seen, nullcontext):
            raise Obstacle(f"Something keeps writing {places.settings} without pi's lock. It is untouched.")
    return planned.report


@contextmanager
def _one_at_a_time(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + WAIT_LIMIT
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise Obstacle(f"Another start has held {folder} for {WAIT_LIMIT} s.") from None
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)
