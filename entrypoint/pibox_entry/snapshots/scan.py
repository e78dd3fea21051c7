"""Finds the folders whose listing has changed, without opening a file or following a link."""

from __future__ import annotations

import fnmatch
import hashlib
import marshal
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..guard.names import copies_of
from . import files, git
from .scope import REBUILDABLE, Scope, tracked_rebuildables

SECOND = 10**9
LARGE = 32 * 2**20
Row = tuple[str, int, int, int, int, int]  # a name, its mode, size, inode, ctime and mtime. Left out, it has no mode


class Folder(NamedTuple):
    signature: str  # empty if the next scan must look again
    rows: list[Row]
    git_folder: str  # that it lies in
    time: int  # of its last change


class Virtual(NamedTuple):
    """The refs or the index of a repository."""

    signature: str
    values: dict[str, str]
    tracked: list[str]
    time: int


class TooMany(Exception):
    pass


class LeftOut:
    """The private and hidden paths, with the copies that an editor makes of a hidden file."""

    def __init__(self, paths: Iterable[str]) -> None:
        names: dict[str, list[str]] = {}
        for folder, name in map(os.path.split, paths):
            names.setdefault(folder.casefold(), []).extend([re.escape(name), *map(fnmatch.translate, copies_of(name))])
        self._patterns = {folder: re.compile("|".join(each), re.IGNORECASE) for folder, each in names.items()}

    def in_folder(self, folder: str) -> re.Pattern[str] | None:
        return self._patterns.get(folder.casefold())

    def covers(self, path: str) -> bool:
        while path:
            path, _, name = path.rpartition("/")
            if (pattern := self.in_folder(path)) and pattern.fullmatch(name):
                return True
        return False


def is_fresh(ctime: int, now: int) -> bool:
    """Whether a second write could still fall into the same tick of the disk's clock, and leave the times alone."""
    return ctime > now - (SECOND // 20 if ctime % SECOND else 2 * SECOND)


class Scan:
    def __init__(self, scope: Scope, known: Mapping[str, tuple[str, str]], file_limit: int | None) -> None:
        """Only the start of a session has a limit. After it, whatever has been listed stays listed."""
        self.scope, self.known, self.limit, self.now = scope, known, file_limit, time.time_ns()
        self.left_out, self._tracked = LeftOut(scope.leave_out()), {*scope.tracked}
        self.changed: dict[str, Folder] = {}
        self.virtual: dict[str, Virtual] = {}
        self.git_folders: list[str] = []
        self.rebuildable: list[str] = []  # without mere caches
        self.unreadable: list[str] = []
        self.large: list[tuple[int, str]] = []  # the size and the path of each large file
        self.sizes: Counter[str] = Counter()  # of the other files, by folder
        self.counts: Counter[str] = Counter()
        self._count = 0

    def run(self, roots: list[str]) -> Scan:
        rows, pending = [], []
        for root in sorted(roots, key=lambda root: root == self.scope.git_folder):
            with suppress(OSError), files.parent_of(root) as (folder, name):
                found = os.lstat(name, dir_fd=folder)
                rows.append(_row(root, found))
                pending += [(root, found.st_ino, "")] if stat.S_ISDIR(found.st_mode) else []
        self._note("", rows, "", self.now)
        self._walk(pending)
        return self

    def _walk(self, pending: list[tuple[str, int, str]]) -> None:
        while pending:
            path, inode, git_folder = pending.pop()
            try:
                folder = os.open(path, files.FOLDER)
                try:
                    found = os.fstat(folder)
                    if found.st_ino == inode:  # or a link has just taken the place of a folder above it
                        pending += self._visit(path, folder, git_folder, found.st_ctime_ns)
                finally:
                    os.close(folder)
            except (FileNotFoundError, NotADirectoryError):  # the next scan sees what has become of it
                continue
            except OSError:
                self.unreadable.append(path)

    def _visit(self, path: str, folder: int, git_folder: str, changed: int) -> list[tuple[str, int, str]]:
        names = sorted(name for name in os.listdir(folder) if not name.endswith(files.DRAFT))
        if self._is_git_folder(path, names, git_folder):
            self._read_repository(git_folder := path)
        if git_folder:
            inside = f"{path}/"[len(git_folder) + 1 :]
            names = [name for name in names if git.role_of(inside + name)]
        elif ".git" in names:  # first, because its index says which folders cannot be built again
            names.remove(".git")
            names.insert(0, ".git")
        rows: list[Row] = []
        inner, size, hidden = [], 0, self.left_out.in_folder(path)
        for name in names:
            if hidden and hidden.fullmatch(name):
                rows.append((name, 0, 0, 0, 0, 0))
                continue
            try:
                found = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
            if stat.S_ISREG(mode := found.st_mode):
                rows.append((name, mode, found.st_size, found.st_ino, found.st_ctime_ns, found.st_mtime_ns))
                if found.st_size > LARGE:
                    self.large.append((found.st_size, f"{path}/{name}"))
                else:
                    size += found.st_size
            elif not stat.S_ISDIR(mode):
                rows += [_row(name, found)] if stat.S_ISLNK(mode) or stat.S_ISFIFO(mode) else []
            elif name in REBUILDABLE and not git_folder and self._is_rebuildable(f"{path}/{name}"):
                rows.append((name, 0, 0, 0, 0, 0))
                self.rebuildable += [] if "cache" in name else [f"{path}/{name}"]
            else:
                rows.append(_row(name, found))
                if name == ".git":
                    self._walk([(f"{path}/{name}", found.st_ino, git_folder)])
                else:
                    inner.append((f"{path}/{name}", found.st_ino, git_folder))
        self.sizes[path], self.counts[path] = size, len(rows)
        self._count += len(rows)
        if self.limit and self._count > self.limit:
            raise TooMany
        self._note(path, rows, git_folder, changed)
        return inner

    def _note(self, path: str, rows: list[Row], git_folder: str, changed: int) -> None:
        signature = _signature([rows, git_folder])
        if self.known.get(path, ("",))[0] != signature:
            self.changed[path] = Folder(signature, rows, git_folder, changed)

    def _is_git_folder(self, path: str, names: list[str], above: str) -> bool:
        if path.endswith("/.git") or path == self.scope.git_folder or path + git.REFS in self.known:
            return True
        has_marks = "HEAD" in names and ("objects" in names or "commondir" in names)
        return has_marks and (bool(above) or path.endswith(".git"))

    def _is_rebuildable(self, path: str) -> bool:
        marker = REBUILDABLE[os.path.basename(path)]
        if (path in self.known and not self.limit) or (marker and not os.path.lexists(f"{path}/{marker}")):
            return False
        names = path.split("/")
        return self._tracked.isdisjoint("/".join(names[start:]) for start in range(1, len(names)))

    def _read_repository(self, folder: str) -> None:
        self.git_folders.append(folder)
        for kind, names in ((git.REFS, git.ref_files(folder)), (git.INDEX, ["index"])):
            stamps = []
            for name in names:
                with suppress(OSError):
                    stamps.append(_row(name, os.lstat(f"{folder}/{name}")))
            signature, latest = _signature(stamps), max((row[4] for row in stamps), default=0)
            old_signature, tracked = self.known.get(folder + kind, ("", ""))
            self._tracked.update(tracked.split("\0"))
            if signature == old_signature:
                continue
            try:
                values = git.read_refs(folder) if kind == git.REFS else git.read_index(folder)
            except OSError:  # what was listed before still counts
                self.unreadable += [f"{folder}/{kind[2:]}"]
                continue
            found = tracked_rebuildables([*values]) if kind == git.INDEX else []
            self._tracked.update(found)
            # git replaces these files and never writes into one, so even a fresh stamp tells.
            self.virtual[folder + kind] = Virtual(signature, values, found, latest or self.now)


def _row(name: str, found: os.stat_result) -> Row:
    if stat.S_ISDIR(found.st_mode):
        return name, found.st_mode, 0, 0, 0, 0
    return name, found.st_mode, found.st_size, found.st_ino, found.st_ctime_ns, found.st_mtime_ns


def _signature(value: Any) -> str:
    return hashlib.sha1(marshal.dumps(value, 2), usedforsecurity=False).hexdigest()
