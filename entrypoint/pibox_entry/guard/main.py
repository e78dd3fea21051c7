"""The guard's main loop. If it ends for any reason, the kernel ends every process of the box with it."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from . import aside, hiding, linux, processes
from .finder import FOLDER_LIMIT
from .plan import OWN, READY, SHARED, GuardReport, Plan
from .processes import Activity, Pause
from .state import State
from .watcher import Watcher

CAPABILITIES = ("DAC_OVERRIDE", "FOWNER", "KILL")  # so that no mode or owner keeps a file from it
TOO_MANY_FOLDERS = (
    f"The box can write more than {FOLDER_LIMIT:,} folders, or more than the kernel can watch. In the deepest of them, "
    "pibox finds a new git repository only if it is a submodule."
)


class Guard:
    def __init__(self, plan: Plan) -> None:
        activity, self.state = Activity(), State(plan, OWN, SHARED)
        self.watcher = Watcher(plan, activity, self.state)
        self.hider = hiding.Hider(plan, activity) if plan.hidden else None
        self.pause: Pause | None = None
        self.is_ending, self._reported = False, 0.0

    def run(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the box's orphans
        signal.signal(signal.SIGTERM, self._end)
        linux.act_as(self.watcher.plan.uid, self.watcher.plan.gid)
        if self.hider:
            _in_a_thread(self.hider.run)
        linux.keep_capabilities(*CAPABILITIES)
        self.watcher.begin(is_users=not self.state.was_killed)
        _in_a_thread(self.watcher.finder.run)
        self._report()
        open(READY, "w").close()
        while not (self.is_ending and not processes.others()):
            has_looked, was_paused = self.watcher.step(), bool(self.pause)
            self._pause_if_needed()
            if has_looked or was_paused or self.pause or time.monotonic() > self._reported + 1:
                self._report()
        self.watcher.finish()
        self._report()
        self.state.close()

    def _end(self, *_: object) -> None:
        self.is_ending = True
        processes.signal_all(signal.SIGTERM)
        self.watcher.wake()

    def _pause_if_needed(self) -> None:
        alarm, self.watcher.alarm = self.watcher.alarm, None
        if self.pause and not self.pause.lasts():
            self.pause = None
        if alarm and alarm[1] and self.pause:  # a process can have the kernel wake it up
            processes.signal_all(signal.SIGKILL)
        elif alarm and not self.pause:
            self.pause = Pause(alarm[0], alarm[1].digest if alarm[1] else "")
        elif self.hider and self.hider.failure and not self.pause and processes.others():
            self.pause = Pause(self.hider.failure, "")

    def _report(self) -> None:
        self._reported = time.monotonic()
        approved = self.state.approved()
        for change in (each for each in self.state.waiting() if approved and each.digest in approved):
            with suppress(OSError):
                aside.bring_back(change)
        if self.pause and self.pause.cause in approved:
            self.pause.end()
            self.pause = None
        notes = [TOO_MANY_FOLDERS] if self.watcher.finder.is_over_limit else []
        report = GuardReport([[*each] for each in self.state.waiting()], notes)
        self.state.save(report._replace(paused=self.pause.reason, cause=self.pause.cause) if self.pause else report)


def _in_a_thread(work: Callable[[], None]) -> None:
    def or_end_the_box() -> None:
        try:
            work()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=or_end_the_box, daemon=True).start()


def _watch(plan: str) -> None:
    sys.setswitchinterval(0.001)
    Guard(Plan(*json.loads(plan))).run()


COMMANDS = {"watch": _watch}
