"""Ends everything that a command has started. pi's tools leave their process group, so a signal to it is not enough."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

GRACE_TIME = 3


def living() -> set[int]:
    """Returns the box's processes, apart from those that the engine has started for pibox or the user."""
    found = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z" and parent != b"0":
                found.add(int(name))
    return found


def signal_each(pids: set[int], number: int) -> None:
    for pid in sorted(pids):  # a shell before its command, or it would go on to the next
        with suppress(OSError):
            os.kill(pid, number)


def end_all_but(kept: set[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline, signalled = time.monotonic() + GRACE_TIME, set[int]()
        while (others := living() - kept) and time.monotonic() < deadline:
            signal_each(others - signalled, number)
            signalled |= others
            time.sleep(0.02)
