"""Tells the health check and waiting commands how the start went."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from .actions import Report

# /dev/shm is empty at every start, and writable even under a read-only root.
FOLDER = "/dev/shm/pibox"
STARTED = f"{FOLDER}/started"  # the report. Commands may run even if it has problems
READY = f"{FOLDER}/ready"  # the volume is as the image wants it
NOTE = f"{FOLDER}/note"  # the skill that tells the agent about its box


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
    with open(draft, "w") as file:
        json.dump(report._asdict(), file)
    os.replace(draft, STARTED)


def last_problems() -> list[str]:
    with open(STARTED) as file:
        return list(json.load(file)["problems"])
