"""Hides a path again as soon as the host has replaced it, which removes the mount that hid it.

This thread works inside the box's mounts, with the right to mount. So while it is there it imports nothing, runs
nothing, and follows no link below the workspace.
"""

from __future__ import annotations

import fnmatch
import os
import re
import select
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from . import linux, names, processes
from .plan import EMPTIES, Plan
from .processes import Activity

CAPABILITIES = ("DAC_OVERRIDE", "KILL", "SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE")
ATTEMPTS = 5  # an editor may be in the middle of its save


@contextmanager
def _opened(path: str, flags: int = os.O_PATH, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Hider:
    def __init__(self, plan: Plan, activity: Activity) -> None:
        self.plan, self.activity, self.events = plan, activity, linux.Inotify()
        self.failure = ""  # why a path is exposed
        self._own = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._empties = {kind: os.open(f"{EMPTIES}/{name}", os.O_PATH) for kind, name in enumerate(("file", "folder"))}
        self._masks = [os.fstat(each) for each in self._empties.values()]
        self._copies = {
            path: re.compile("|".join(map(fnmatch.translate, names.copies_of(os.path.basename(path)))))
            for path in plan.hidden
        }
        steps = [path.split("/") for path in plan.hidden]
        self._folders = {"/".join([plan.folder, *each[:depth]]) for each in steps for depth in range(len(each))}
        self._steps = {name.casefold() for each in steps for name in each}
        self._namespaces: dict[int, str] = {}  # of each process
        self._has_masked = False

    def run(self) -> None:
        linux.separate_this_thread()
        linux.keep_capabilities(*CAPABILITIES)
        looked = next_look = 0.0
        while True:
            select.select([self.events], [], [], self.activity.interval)
            is_due = any([self._matters(event) for event in self.events.events()])  # noqa: C419
            # A new container causes no event, and an engine in a virtual machine may pass on none from the host.
            if is_due or (self.activity.last > looked and time.monotonic() > next_look):
                looked = time.monotonic()
                self.failure = self._hide_everywhere()
                next_look = looked + min(1, 50 * (time.monotonic() - looked))

    def _matters(self, event: linux.Event) -> bool:
        is_copy = any(each.match(event.name) for each in self._copies.values())
        return is_copy or not event.name or event.name.casefold() in self._steps

    def _hide_everywhere(self) -> str:
        for folder in self._folders:
            with suppress(OSError):
                self.events.watch(folder, linux.CREATE | linux.MOVED_TO)
        # The guard's own view is last. Until the box has the mask, it could rename that mask onto any other file.
        failures = [
            self._hide_for(pid, path) for pid in [*self._one_of_each_container(), 1] for path in self.plan.hidden
        ]
        if self._has_masked:
            failures.append(self._end_nested())
        return next(filter(None, failures), "")

    def _end_nested(self) -> str:
        """A container of box.docker may have the workspace at any path, and could take a new mask off again."""
        ended: set[int] = set()
        for _ in range(ATTEMPTS):
            if not (nested := {*filter(_is_nested, processes.others())} - ended):
                self._has_masked = False
                return ""
            for pid in nested:
                processes.send(pid, signal.SIGKILL)
            ended |= nested
        return "A hidden path was replaced, and the box's own containers, which may read it, could not be ended"

    def _one_of_each_container(self) -> list[int]:
        known, self._namespaces = self._namespaces, {}
        for pid in processes.others():
            with suppress(OSError):
                if not _is_nested(pid):
                    self._namespaces[pid] = known.get(pid) or os.readlink(f"/proc/{pid}/ns/mnt")
        return list({name: pid for pid, name in reversed(self._namespaces.items())}.values())

    def _hide_for(self, pid: int, path: str) -> str:
        """Returns the reason if the path stays readable for that process."""
        reason = ""
        for _ in range(ATTEMPTS):
            try:
                with _opened(f"/proc/{pid}/ns/mnt", os.O_RDONLY) as namespace:
                    self._hide(namespace, path)
                return ""
            except OSError as error:
                reason = error.strerror or str(error)
            finally:
                linux.join_mounts(self._own)
        is_exposed = os.path.exists(f"/proc/{pid}/root") and os.path.lexists(f"{self.plan.folder}/{path}")
        return f"{path} was replaced, and could not be hidden again ({reason})" if is_exposed else ""

    def _hide(self, namespace: int, path: str) -> None:
        linux.join_mounts(namespace)
        try:
            is_ready = os.readlink("/proc/self") == "1"
        except OSError:
            is_ready = False
        if not is_ready:  # the engine is still setting the container up, and these are the host's mounts
            return
        *parents, name = path.split("/")
        with ExitStack() as stack:
            folder = stack.enter_context(_opened(self.plan.folder, os.O_RDONLY | os.O_DIRECTORY))
            for parent in parents:
                if not stat.S_ISDIR(_mode(folder, parent)):
                    return
                if not _is_mount(folder, parent):  # or the box could rename it, with the hidden file in it
                    with _opened(parent, os.O_PATH | os.O_NOFOLLOW, folder) as place:
                        _attach(linux.copy_of_mount(place), place)
                folder = stack.enter_context(_opened(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, folder))
            spellings: list[str] | None = []
            if stat.S_ISREG(_mode(folder, name)) and names.ignores_case(folder, name):
                spellings = names.spellings_of(name)
            for each in [name, *(spellings or ()), *filter(self._copies[path].match, os.listdir(folder))]:
                self._mask(namespace, folder, each)
            if spellings is None:
                raise OSError("this disk ignores letter case, and the name has too many spellings")

    def _mask(self, namespace: int, folder: int, name: str) -> None:
        with suppress(FileNotFoundError), _opened(name, os.O_PATH | os.O_NOFOLLOW, folder) as place:
            found = os.fstat(place)
            if stat.S_ISLNK(found.st_mode) or any(os.path.samestat(found, each) for each in self._masks):
                return
            linux.join_mounts(self._own)
            mask = linux.copy_of_mount(self._empties[stat.S_ISDIR(found.st_mode)])
            linux.join_mounts(namespace)
            _attach(mask, place)
            self._has_masked = True


def _is_nested(pid: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/1/ns/user")
    return False


def _attach(mount: int, place: int) -> None:
    try:
        linux.attach(mount, place)
    finally:
        os.close(mount)


def _mode(folder: int, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0


def _is_mount(folder: int, name: str) -> bool:
    """A bind mount has its parent's device, so only the kernel's number for the mount tells."""
    with _opened(name, os.O_PATH | os.O_NOFOLLOW, folder) as place:
        return linux.mount_id(place) != linux.mount_id(folder)
