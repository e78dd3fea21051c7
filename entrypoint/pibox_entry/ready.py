"""Tells the health check and waiting commands how the start went."""

from __future__ import annotations

import errno
import json
import os
from contextlib import suppress

from .report import Report, describe, failed_writes

# /dev/shm is empty at every start, and writable even under a read-only root.
FOLDER = "/dev/shm/pibox"
STARTED = f"{FOLDER}/started"  # the report. Commands may run even if it has problems
READY = f"{FOLDER}/ready"  # the volume is as the image wants it
NOTE = f"{FOLDER}/note"  # the skill that tells the agent about its box
FULL = f"The box's /dev/shm is full. Delete files there, but keep {FOLDER}, or recreate the box."


def clear() -> None:
    for marker in (STARTED, READY):
        with suppress(FileNotFoundError):
            os.unlink(marker)


def mark(report: Report) -> None:
    os.makedirs(FOLDER, exist_ok=True)
    if report.problems:
        with suppress(FileNotFoundError):
            os.unlink(READY)
    else:
        open(READY, "w").close()
    draft = f"{STARTED}.{os.getpid()}"
    try:
        with open(draft, "w") as file:
            json.dump({**report._asdict(), "failed_writes": failed_writes(report)}, file)
        os.replace(draft, STARTED)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def mark_again(report: Report) -> None:
    """Marks a box that is already running. If that fails, the cause becomes a problem of the report."""
    try:
        mark(report)
    except OSError as error:
        report.problems.append(FULL if error.errno == errno.ENOSPC else describe(error, FOLDER))


def last(kind: str) -> list[str]:
    """Returns the `problems` or the `failed_writes` of the last converge."""
    with open(STARTED) as file:
        return list(json.load(file)[kind])
