"""Setting a change aside, and bringing it back. `pibox trust` runs this on the host too.

A setting becomes a comment in its own file, and a file is renamed. So both outlast the box, and the user can see them.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from ..urls import without_login
from . import config_text

SUFFIX = ".pibox-aside"
SIZE_LIMIT = 8 * 2**20
LOCK_WAIT = 0.03  # git holds its lock for far less. The agent could hold it for good


class Change(NamedTuple):
    """A setting in a file, or with no key the file itself."""

    file: str
    key: str
    value: str  # for a file: where a link leads, or a digest of its content

    @property
    def digest(self) -> str:
        return hashlib.sha256(os.fsencode("\0".join(self))).hexdigest()


def name_of(change: Change, workspace: str) -> str:
    """It leaves out the value, which may hold a token."""
    file = os.path.relpath(change.file, workspace)
    return f"{without_login(change.key)} in {file}" if change.key else file


def read(file: str, limit: int = SIZE_LIMIT) -> bytes | None:
    """Returns None for anything but a plain file within the limit."""
    with suppress(OSError):
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(descriptor)
            if stat.S_ISREG(found.st_mode) and found.st_size <= limit:
                return os.read(descriptor, found.st_size + 1)
        finally:
            os.close(descriptor)
    return None


def describe(file: str) -> str:
    """Returns the `value` of a change to a whole file."""
    found = os.lstat(file)
    if stat.S_ISLNK(found.st_mode):
        return f"a link to {os.readlink(file)}"
    content = read(file)
    return f"{found.st_ino} {found.st_mtime_ns}" if content is None else hashlib.sha256(content).hexdigest()


def move_aside(file: str) -> None:
    try:
        os.replace(file, file + SUFFIX)
    except (IsADirectoryError, NotADirectoryError, FileExistsError):  # the agent may have put a folder in the way
        os.replace(file + SUFFIX, f"{file}.{os.urandom(4).hex()}{SUFFIX}")
        os.replace(file, file + SUFFIX)


def rewrite(file: str, old: bytes | None, new: bytes) -> bool:
    """Replaces a config under git's own lock. Returns False if the file no longer has the old content."""
    draft, lock = f"{file}.{os.urandom(4).hex()}{SUFFIX}", f"{file}.lock"
    mode = 0o644 if old is None else stat.S_IMODE(os.lstat(file).st_mode)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as sink:
            os.fchmod(sink.fileno(), mode)
            sink.write(new)
        is_locked = _take(lock)
        try:
            if read(file) != old:
                return False
            os.replace(draft, file)
            return True
        finally:
            if is_locked:
                os.unlink(lock)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _take(lock: str) -> bool:
    deadline = time.monotonic() + LOCK_WAIT
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            os.close(os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            return True
        time.sleep(0.002)
    return False


def is_waiting(change: Change) -> bool:
    """Whether the change is still set aside, just as it was."""
    if os.path.realpath(os.path.dirname(change.file)) != os.path.dirname(change.file):
        return False
    if not change.key:
        return os.path.lexists(change.file + SUFFIX) and describe(change.file + SUFFIX) == change.value
    text = os.fsdecode(read(change.file) or b"")
    return any(each[:2] == change[1:] for each in config_text.waiting(text, config_text.parse(text) or []))


def bring_back(change: Change) -> None:
    while is_waiting(change):
        if not change.key:
            os.replace(change.file + SUFFIX, change.file)
            return
        old = read(change.file) or b""
        new = config_text.restored(os.fsdecode(old), lambda each: each[:2] == change[1:])
        if rewrite(change.file, old, os.fsencode(new)):
            return
