"""Replaces everything in some folders with what is staged in each.

It runs as root, except in a pod. There a top folder and its lost+found are root's, and stay as they are.
"""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
from collections.abc import Iterator

STAGED = ".pibox-restoring"  # the new files
INCOMING = ".pibox-incoming"  # the same folder, once every old file is out of the way
OUTGOING = ".pibox-outgoing"  # the old files
TRASH = ".pibox-trash"  # the same folder, once every new file is in place
OWN = (STAGED, INCOMING, OUTGOING, TRASH)


def is_under_way(home: str) -> bool:
    """Whether the home directory is neither the old one nor the new one."""
    return os.path.isdir(f"{home}/{OUTGOING}")


def _switch_here() -> None:
    if os.path.isdir(STAGED):
        _delete(TRASH, *(f"{STAGED}/{name}" for name in OWN))  # the backup may have been made during a swap
        if os.path.islink(OUTGOING) or not os.path.isdir(OUTGOING):
            _delete(OUTGOING)
            os.mkdir(OUTGOING)
        for name in _own_files() - {STAGED, OUTGOING}:
            _move_out(name)
        os.rename(STAGED, INCOMING)
    if os.path.isdir(INCOMING):
        for name in set(os.listdir(INCOMING)) - _of_root():
            if os.path.lexists(name):  # something was started on the unfinished home
                _move_out(name)
            _move(f"{INCOMING}/{name}", name)
        if not os.getuid():
            top = os.stat(INCOMING)
            os.chown(".", top.st_uid, top.st_gid)
        if os.stat(".").st_uid == os.getuid() or not os.getuid():
            os.chmod(".", os.stat(INCOMING).st_mode & 0o7777)
        _delete(INCOMING)
    if os.path.isdir(OUTGOING):
        os.rename(OUTGOING, TRASH)
    _delete(TRASH)


def _of_root() -> set[str]:
    return {"lost+found"} if os.getuid() else set()


def _own_files() -> set[str]:
    return set(os.listdir(".")) - _of_root()


def _move(source: str, destination: str) -> None:
    """Only root can move a folder that is read-only."""
    mode = os.lstat(source).st_mode
    if is_read_only := stat.S_ISDIR(mode) and not os.access(source, os.W_OK):
        os.chmod(source, mode | stat.S_IWUSR)
    os.rename(source, destination)
    if is_read_only:
        os.chmod(destination, stat.S_IMODE(mode))


def _move_out(name: str) -> None:
    _move(name, f"{OUTGOING}/{os.urandom(8).hex()}")


def _delete(*paths: str) -> None:
    if os.getuid() and (folders := [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]):
        subprocess.run(["chmod", "-Rf", "u+rwX", "--", *folders])  # Go's module cache, for one, is read-only
    subprocess.run(["rm", "-rf", "--", *paths], check=True)  # rm copes with a path of any length


def _visit(folders: list[str]) -> Iterator[str]:
    """Enters each folder that exists, and locks it, because the helper of a killed command may still be running."""
    for folder in filter(os.path.isdir, folders):
        os.chdir(folder)
        lock = os.open(".", os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
        finally:
            os.close(lock)


def with_files(folders: list[str]) -> list[str]:
    return [folder for folder in _visit(folders) if _own_files() - {STAGED}]


def untouched(folders: list[str]) -> list[str]:
    """Returns the folders that have staged files, and whose switch has not begun."""
    return [folder for folder in _visit(folders) if os.path.isdir(STAGED) and not os.path.isdir(OUTGOING)]


def clear(folders: list[str]) -> None:
    for _ in _visit(folders):
        _delete(STAGED)


def switch(folders: list[str]) -> None:
    """It continues a switch that was killed at any point."""
    for _ in _visit(folders):
        _switch_here()


COMMANDS = {"with-files": with_files, "untouched": untouched, "clear": clear, "switch": switch}
