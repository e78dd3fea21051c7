"""Lists what is in some folders now, without following a link or opening a file."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from typing import Callable, NamedTuple

# Folders that a tool builds again, each with the file that it must have to count as one.
REBUILDABLE = {
    **dict.fromkeys(("node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"), ""),
    **dict.fromkeys((".tox", ".nox", ".next", ".nuxt", ".turbo", ".gradle"), ""),
    **dict.fromkeys((".venv", "venv", "env"), "pyvenv.cfg"),
    "target": "CACHEDIR.TAG",
}
SECOND = 10**9


class Entry(NamedTuple):
    mode: int  # with the type
    size: int = 0
    stamp: str = ""  # of a file: differs after any change. It is empty if the file has only just been written
    target: str = ""  # of a symlink
    shared_inode: int = 0  # of a file with hard links

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class Tree(NamedTuple):
    entries: dict[str, Entry]  # by absolute path
    left_out: list[str]  # on purpose
    unreadable: list[str]


class TooMany(Exception):
    def __init__(self, tree: Tree) -> None:
        self.tree = tree  # as far as it got


def is_under(path: str, folders: Container[str]) -> bool:
    """Whether the path is one of these, or is inside one."""
    while path:
        if path in folders:
            return True
        path = path.rpartition("/")[0]
    return False


def scan(
    roots: Iterable[str],
    leave_out: Collection[str],
    *,
    is_needed: Callable[[str], bool],
    also_leave_out: Callable[[str], bool] = lambda _: False,
    may_unlock: Callable[[str], bool] = lambda _: False,
    limit: float = float("inf"),
) -> Tree:
    """A folder that looks as if it can be built again is left out, unless it `is_needed`.

    A path that the user owns but cannot read is made readable if `may_unlock` says so.
    """
    tree, pending, now, user = Tree({}, [], []), list(roots), time.time_ns(), os.getuid()
    while pending:
        path = pending.pop()
        if path in leave_out or also_leave_out(path):
            tree.left_out.append(path)
            continue
        try:
            found = os.lstat(path)
            is_folder = stat.S_ISDIR(found.st_mode)
            if is_folder and _is_rebuildable(path) and not is_needed(path):
                tree.left_out.append(path)
                continue
            needed = 0o500 if is_folder else 0o400 if stat.S_ISREG(found.st_mode) else 0
            if needed and (found.st_uid != user or found.st_mode & needed != needed):
                found = _made_readable(path, found, needed, may_unlock)
            pending += [f"{path}/{name}" for name in os.listdir(path)] if is_folder else []
            tree.entries[path] = _entry(path, found, now)
        except (FileNotFoundError, NotADirectoryError):  # it has just been deleted
            continue
        except OSError:
            tree.unreadable.append(path)
        if len(tree.entries) > limit:
            raise TooMany(tree)
    return tree._replace(left_out=sorted({*tree.left_out, *leave_out}))


def _is_rebuildable(folder: str) -> bool:
    marker = REBUILDABLE.get(folder.rpartition("/")[2])
    if marker is None or ".git/" in folder:  # a branch can have any name
        return False
    return not marker or os.path.lexists(f"{folder}/{marker}")


def _made_readable(path: str, found: os.stat_result, needed: int, may_unlock: Callable[[str], bool]) -> os.stat_result:
    if os.access(path, needed >> 6):
        return found
    if may_unlock(path):
        with suppress(PermissionError):
            os.chmod(path, stat.S_IMODE(found.st_mode) | needed)
            return os.lstat(path)
    raise PermissionError(path)


def _entry(path: str, found: os.stat_result, now: int) -> Entry:
    if stat.S_ISLNK(found.st_mode):
        return Entry(stat.S_IFLNK, target=os.readlink(path))
    if not stat.S_ISREG(found.st_mode):
        return Entry(found.st_mode)
    # A second write in the same tick of the disk's clock would leave the times as they are.
    tick = SECOND // 20 if found.st_ctime_ns % SECOND else 2 * SECOND
    stamp = f"{found.st_ino:x} {found.st_ctime_ns:x} {found.st_mtime_ns:x}" if found.st_ctime_ns < now - tick else ""
    return Entry(found.st_mode, found.st_size, stamp, "", found.st_ino if found.st_nlink > 1 else 0)
