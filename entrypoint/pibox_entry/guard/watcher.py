"""Decides when to look at which repository, and pauses a box whose settings keep coming back."""

from __future__ import annotations

import os
import select
import time
from collections import deque
from contextlib import suppress

from . import aside, linux, rules
from .aside import Change
from .finder import Finder
from .plan import Plan
from .processes import Activity
from .repositories import Look, Repositories
from .state import State

INTERVAL = 0.05  # a write through a hard link or a memory map causes no event, so files are also read this often
IDLE_INTERVAL = 1
QUIET_TIME, LONGEST_WAIT = 0.006, 0.03  # git often writes its config several times in a row, and fails if it is locked
EVENTS = linux.CREATE | linux.MOVED_TO | linux.MODIFY | linux.ATTRIB
# How often something may be taken out within so many seconds. The first two are for one setting, and the last for all.
RETURN_LIMITS, TOTAL_LIMIT = ((5, 10), (30, 600)), (100, 10)


class Watcher:
    def __init__(self, plan: Plan, activity: Activity, state: State) -> None:
        self.plan, self.activity, self.state = plan, activity, state
        self.repositories = Repositories(plan.roots, state)
        self.finder, self.events = Finder(plan.roots, activity, self._found), linux.Inotify()
        self.alarm: tuple[str, Change | None] | None = None  # why the box has to be paused
        self._looked = dict.fromkeys(plan.configs, 0.0)  # when each repository was last looked at
        self._interested: dict[tuple[int, str], set[str]] = {}  # the repositories, by a watch and a name in it
        self._new: deque[tuple[str, float]] = deque()
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._taken_out: deque[tuple[float, set[tuple[str, str]]]] = deque(maxlen=1000)
        self._next_round, self._has_looked = 0.0, False

    def begin(self, *, is_users: bool) -> None:
        """Looks at what is there before the box starts."""
        self.finder.walk(self.plan.roots)
        seen: set[str] = set()
        while unseen := (self._take_new() | {*self._looked}) - seen:
            for path in unseen:
                self._look(path, is_users=is_users)
            seen |= unseen
            self.finder.read_indexes()
        self._taken_out.clear()
        self.alarm = None

    def step(self) -> bool:
        """Waits for a change, or for the next round. Returns whether it has looked at anything."""
        due, self._has_looked = self._wait(), False
        self.activity.sample()
        for path in due:
            self._look(path)
        if (began := time.monotonic()) >= self._next_round:
            limit = max(self.activity.last, began - IDLE_INTERVAL)
            for path in [path for path, looked in self._looked.items() if looked <= limit]:
                self._look(path)
                for urgent in self._changed() | self._take_new():
                    self._look(urgent)
            self._next_round = began + 10 * (time.monotonic() - began)
        return self._has_looked

    def finish(self) -> None:
        """Looks once more, after the last process of the box has ended."""
        self.finder.catch_up()
        for path in self._take_new() | {*self._looked}:
            self._look(path)

    def _wait(self) -> set[str]:
        """Returns the repositories that are new or have changed."""
        has_event = select.select([self.events.fileno(), self._wake], [], [], INTERVAL)[0]
        if self._wake in has_event:
            os.read(self._wake, 2**16)
        due, deadline = self._changed() | self._take_new(), time.monotonic() + LONGEST_WAIT
        while time.monotonic() < deadline and (due or has_event):
            time.sleep(QUIET_TIME)
            if not (more := self._changed()):
                break
            due |= more
        return due

    def _changed(self) -> set[str]:
        due: set[str] = set()
        for event in self.events.events():
            if event.mask & linux.OVERFLOW:
                due |= {*self._looked}
            for name in (event.name.casefold(), ""):
                due |= self._interested.get((event.watch, name), set())
        return due

    def _found(self, path: str, since: float) -> None:
        """The finder calls this from its own thread."""
        if path not in self._looked:
            self._new.append((path, since))
            self.wake()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def _take_new(self) -> set[str]:
        new = set()
        while self._new:
            path, since = self._new.popleft()
            self._looked.setdefault(path, since)
            new.add(path)
        return new

    def _look(self, path: str, *, is_users: bool | None = None) -> None:
        if (since := self._looked.get(path)) is None:
            return
        self._has_looked = True
        if path not in self.plan.configs and not _is_still_there(path):
            self._forget(path)
            return
        for _ in range(3):  # what has been taken out changes what else is found
            began = time.monotonic()
            look = Look(lambda: self.activity.is_quiet_since(since) if is_users is None else is_users)
            self._examine(path, look)
            if not (look.taken_out or look.was_disturbed):
                self._looked[path] = began
                break
        self._watch(path, look.depends_on)
        for other in look.leads_to:
            if os.path.lexists(other):
                self._found(other, 0)
        if look.folder and os.path.basename(path) == ".git":
            self.finder.trees[os.path.dirname(path)] = look.folder
        self.state.note_waiting(path, look.folder, look.waiting)

    def _examine(self, path: str, look: Look) -> None:
        try:
            if path in self.plan.configs:
                self.repositories.look_at_config(path, look)
            else:
                self.repositories.look_at(path, look)
        except (FileNotFoundError, NotADirectoryError):
            look.was_disturbed = True
        except (OSError, ValueError) as error:
            self.alarm = (f"pibox could not check {path} for settings that run a program ({error})", None)
        if look.taken_out:
            self.state.note_taken_out(look.taken_out)
            self._count(look.taken_out)

    def _count(self, changes: list[Change]) -> None:
        now = time.monotonic()
        # A local remote does nothing until the user pushes, and a test suite may make the same one again and again.
        urgent = [each for each in changes if not each.key or rules.runs_a_program(each.key, each.value)]
        self._taken_out.append((now, {each[:2] for each in urgent}))
        for change in urgent[:100]:
            times = [time for time, taken in self._taken_out if change[:2] in taken]
            if any(len(times) >= count and times[-count] > now - seconds for count, seconds in RETURN_LIMITS):
                self.alarm = (f"{aside.name_of(change, self.plan.folder)} kept coming back", change)
        count, seconds = TOTAL_LIMIT
        times = [time for time, taken in self._taken_out if taken]
        if urgent and len(times) >= count and times[-count] > now - seconds:
            self.alarm = self.alarm or ("git settings that run a program kept appearing", urgent[0])

    def _watch(self, path: str, depends_on: list[str]) -> None:
        for folder, name in {os.path.split(each) for each in depends_on}:
            with suppress(OSError):  # it is then only read at intervals
                self._interested.setdefault((self.events.watch(folder, EVENTS), name.casefold()), set()).add(path)

    def _forget(self, path: str) -> None:
        del self._looked[path]
        self.finder.trees.pop(path.removesuffix("/.git"), None)
        self._interested = {key: paths - {path} for key, paths in self._interested.items() if paths - {path}}
        self.state.note_waiting(path, "", [])
        if _is_still_there(path):  # it came back while the finder took it for known
            self._found(path, 0)


def _is_still_there(path: str) -> bool:
    """A link that has taken the place of a folder above it leads to some other repository, or to none."""
    return os.path.lexists(path) and os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)
