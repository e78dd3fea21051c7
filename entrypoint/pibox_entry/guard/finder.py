"""Finds every repository in the folders that the box can write, also one that is made later."""

from __future__ import annotations

import errno
import os
import re
import select
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from . import linux
from .processes import Activity

FOLDER_LIMIT = 30_000
INDEX_LIMIT = 256 * 2**20
# These are huge, and no editor looks for a repository in them. One that git would enter as a submodule is still found.
SKIPPED = {"node_modules", "site-packages", "__pycache__", ".mypy_cache", ".pnpm-store", ".next", ".gradle"}
SKIPPED_IN_GIT = {"objects", "refs", "logs", "lfs", "rr-cache", "hooks"}
MARKS = {".git", "head", "objects", "refs", "commondir"}  # a new file of such a name can make a repository
SUBMODULE_MODE = b"\0\0\xe0\0"

Found = Callable[[str, float], None]  # gets a `.git` or a git folder, and a time at which that was not there yet


class Finder:
    def __init__(self, roots: Iterable[str], activity: Activity, found: Found) -> None:
        self.roots, self.activity, self.found, self.events = list(roots), activity, found, linux.Inotify()
        self.trees: dict[str, str] = {}  # the git folder of each working tree. The watcher fills this in
        self._indexes: dict[str, tuple[object, list[str]]] = {}  # the version and the submodules, by working tree
        self.is_over_limit = False
        self._folders: dict[int, str] = {}  # by the number of its watch
        self._caught_up = 0.0

    def walk(self, tops: Iterable[str]) -> None:
        """Goes level by level, so that the limit leaves out the deepest folders."""
        waiting = deque(tops)
        while waiting:
            with suppress(OSError):  # it is gone again
                waiting.extend(self._visit(waiting.popleft()))

    def _visit(self, folder: str) -> list[str]:
        is_watched = self._watch(folder)  # first, so that nothing is made between the listing and the watch
        with os.scandir(folder) as entries:
            folders = [each.name for each in entries if each.is_dir(follow_symlinks=False)]
        skipped = SKIPPED_IN_GIT if self._look_at(folder) else SKIPPED
        return [f"{folder}/{name}" for name in folders if name not in skipped] if is_watched else []

    def _watch(self, folder: str) -> bool:
        try:
            if len(self._folders) < FOLDER_LIMIT:
                self._folders[self.events.watch(folder, linux.CREATE | linux.MOVED_TO)] = folder
                return True
        except OSError as error:
            if error.errno != errno.ENOSPC:  # the kernel's own limit
                raise
        self.is_over_limit = True
        return False

    def _look_at(self, folder: str) -> bool:
        """Returns whether it is a git folder."""
        if os.path.lexists(f"{folder}/.git"):
            self.found(f"{folder}/.git", self._caught_up)
        if not is_git_folder(folder):
            return False
        self.found(folder, self._caught_up)
        return True

    def run(self) -> None:
        indexes_read = next_reading = 0.0
        while True:
            began, interval = time.monotonic(), self.activity.interval
            if not select.select([self.events], [], [], interval)[0]:
                self._caught_up = began + interval
            self.follow_events()
            if self.activity.last >= indexes_read and (now := time.monotonic()) > next_reading:
                self.read_indexes()
                indexes_read, next_reading = now, now + max(interval, 10 * (time.monotonic() - now))

    def follow_events(self) -> None:
        for event in self.events.events():
            self._follow(event)

    def catch_up(self) -> None:
        """Waits until `run` has followed every event so far."""
        now = time.monotonic()
        while self._caught_up < now and time.monotonic() < now + 5:
            time.sleep(0.005)

    def read_indexes(self) -> None:
        """Finds the submodules that lie in a folder which is not watched."""
        known, self._indexes = self._indexes, {}
        for tree, folder in list(self.trees.items()):
            with suppress(OSError):
                found = os.lstat(f"{folder}/index")
                version = (found.st_ino, found.st_size, found.st_ctime_ns)
                last_version, paths = known.get(tree, (None, []))
                if version != last_version:
                    files = [name for name in os.listdir(folder) if name == "index" or name.startswith("sharedindex.")]
                    paths = [path for name in files for path in submodules_in(f"{folder}/{name}")]
                self._indexes[tree] = version, paths
                for path in filter(os.path.lexists, (os.path.normpath(f"{tree}/{path}/.git") for path in paths)):
                    self.found(path, 0)

    def _follow(self, event: linux.Event) -> None:
        if event.mask & linux.OVERFLOW:
            self.walk(self.roots)
        elif event.mask & linux.WATCH_ENDED:
            self._folders.pop(event.watch, None)
        elif folder := self._folders.get(event.watch):
            if event.name.casefold() in MARKS:
                self._look_at(folder)
            if event.mask & linux.IS_FOLDER and event.name not in (
                SKIPPED_IN_GIT if is_git_folder(folder) else SKIPPED
            ):
                self.walk([f"{folder}/{event.name}"])


def is_git_folder(folder: str) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def submodules_in(index: str) -> Iterator[str]:
    """Yields the paths that an index lists as repositories. `git status` runs git in each of them."""
    with open(os.open(index, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        last = b""
        while (block := file.read(2**18)) and SUBMODULE_MODE not in last + block and file.tell() < INDEX_LIMIT:
            last = block[-3:]
        if not block:
            return
        file.seek(0)
        content = file.read(INDEX_LIMIT)
    for hash_size in (20, 32):  # only the config says which, and the wrong one soon runs into nonsense
        with suppress(ValueError, struct.error):
            yield from map(os.fsdecode, list(_submodules(content, hash_size)))


def _submodules(index: bytes, hash_size: int) -> Iterator[bytes]:
    """gitformat-index(5) has the format."""
    (version, count), start, path = struct.unpack_from(">II", index, 4), 12, b""
    for _ in range(count):
        (flags,) = struct.unpack_from(">H", index, start + 40 + hash_size)
        name_at, kept = start + 42 + hash_size + (2 if flags & 0x4000 else 0), b""
        if version == 4:  # a path is the one before it, less some bytes, with a new end
            if not (number := re.match(rb"[\x80-\xff]*[\0-\x7f]", index[name_at : name_at + 8])):
                raise ValueError
            dropped = -1
            for byte in number[0]:
                dropped = ((dropped + 1) << 7) | (byte & 0x7F)
            name_at, kept = name_at + len(number[0]), path[: len(path) - dropped]
        length = flags & 0xFFF
        end = index.index(b"\0", name_at) if length == 0xFFF else name_at + length - len(kept)
        if index[end : end + 1] != b"\0" or end < name_at:
            raise ValueError
        path = kept + index[name_at:end]
        if index[start + 26] & 0xF0 == 0xE0:
            yield path
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
