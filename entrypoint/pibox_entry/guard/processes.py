"""The box's processes. The guard is the first process of their namespace, so it sees them all, and none can end it."""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress

from .plan import SHARED, UNDO

UNDO_TIME = 2
NOTICE = b"\r\npibox has paused this box. To see why, run `pibox status` in another terminal.\r\n"
TICK_OF_THE_KERNEL = 0.012  # a running process is charged for its time at least this often


def others() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1")


class Activity:
    """Tells whether anything in the box has run. If nothing has, a change can only be the user's."""

    def __init__(self) -> None:
        self.last = 0.0  # no process has run after this time, as far as the last sample shows
        self._newest_pid, self._times = "", dict[int, int]()
        self._has_times = False
        self._undo_signal, self._undo_ends = _undo_signal(), 0.0

    def sample(self) -> None:
        with open("/proc/loadavg") as file:
            newest = file.read().split()[-1]  # which also moves for a process that has come and gone
        is_new = newest != self._newest_pid
        times = {} if is_new else _cpu_times()
        if (signalled := _undo_signal()) != self._undo_signal:  # what an undo brings back may be the agent's
            self._undo_signal, self._undo_ends = signalled, time.monotonic() + UNDO_TIME
        if is_new or not self._has_times or times != self._times or time.monotonic() < self._undo_ends:
            self.last = time.monotonic()
        self._newest_pid, self._times, self._has_times = newest, times, not is_new

    @property
    def interval(self) -> float:
        """How long a thread may sleep before it looks for what causes no event."""
        return 0.05 if time.monotonic() < self.last + 0.2 else 0.25

    def is_quiet_since(self, moment: float) -> bool:
        for wait in (0, TICK_OF_THE_KERNEL):
            time.sleep(wait)
            self.sample()
            if self.last >= moment:
                return False
        return True


def _undo_signal() -> int:
    with suppress(OSError):
        return os.stat(f"{SHARED}/{UNDO}").st_mtime_ns
    return 0


def _cpu_times() -> dict[int, int]:
    times = {}
    for pid in others():
        with suppress(OSError):
            times[pid] = time.clock_gettime_ns((~pid << 3) | 2)  # the clock that clock_getcpuclockid would return
    return times


def signal_all(number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, number)


def _status(pid: int, field: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/status", encoding="latin-1") as file:
        found = re.search(rf"(?m)^{field}:\t(.*)", file.read())
        return found[1] if found else ""
    return ""


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


class Pause:
    """Stops every process. The engine's own pause would need its socket, which the guard must not have."""

    def __init__(self, reason: str, cause: str) -> None:
        self.reason, self.cause = reason, cause  # the cause is the digest of the change whose approval ends the pause
        signal_all(signal.SIGSTOP)
        self.stopped = others()
        for pid in self.stopped:
            if _status(pid, "Name").startswith("runc:"):  # the engine waits for it to start a command
                send(pid, signal.SIGCONT)
        self._tell_terminals()

    def _tell_terminals(self) -> None:
        told = set()
        for pid in self.stopped:
            with suppress(OSError):
                name = os.readlink(f"/proc/{pid}/fd/2")
                if name.startswith("/dev/pts/") and name not in told:
                    terminal = os.open(f"/proc/{pid}/fd/2", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                    told.add(name)
                    with open(terminal, "wb", buffering=0) as file:
                        if file.isatty():
                            file.write(NOTICE)

    def lasts(self) -> bool:
        """Lets a process go on once it is asked to end, as when the box is stopped. Returns False when all have."""
        self.stopped = [pid for pid in self.stopped if os.path.exists(f"/proc/{pid}")]
        for pid in self.stopped:
            if int(_status(pid, "ShdPnd") or "0", 16) & (1 << signal.SIGTERM - 1):
                send(pid, signal.SIGCONT)
        return bool(self.stopped)

    def end(self) -> None:
        for pid in reversed(self.stopped):  # children first, or a shell would take its job for suspended
            send(pid, signal.SIGCONT)
