"""Reads and writes files through no link, because the agent can put one anywhere at any moment."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .. import writing

DRAFT = writing.UNDO_DRAFT
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
PASSAGE = FOLDER | getattr(os, "O_PATH", 0)  # which needs no right to list the folder
SIZE_LIMIT = 64 * 2**20


def stamp_of(found: os.stat_result) -> str:
    """Returns a text that differs after any change to a file."""
    return f"{found.st_ino:x} {found.st_ctime_ns:x} {found.st_mtime_ns:x}"


@contextmanager
def parent_of(path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """Yields the open folder that holds an absolute path, and the name in it."""
    *above, last = path.split("/")[1:]
    if ".." in (*above, last):
        raise OSError(errno.EINVAL, "Its path is not a plain one", path)
    folder = os.open("/", PASSAGE)
    try:
        for name in above:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            inner = os.open(name, PASSAGE, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, last
    finally:
        os.close(folder)


def open_in(folder: int, name: str) -> BinaryIO:
    """Opens a plain file for reading."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is not a plain file", name)
    return open(descriptor, "rb")


def opened(path: str) -> BinaryIO:
    with parent_of(path) as (folder, name):
        return open_in(folder, name)


def text_of(path: str) -> str:
    """Returns nothing for what is not a readable file within the limit."""
    with suppress(OSError), opened(path) as file:
        if (size := os.fstat(file.fileno()).st_size) <= SIZE_LIMIT:
            return os.fsdecode(file.read(size))
    return ""


def write_draft(folder: int, pieces: Iterable[bytes], mode: int) -> None:
    discard(folder, DRAFT)
    with open(os.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fchmod(file.fileno(), stat.S_IMODE(mode))


def replace(path: str, content: bytes) -> None:
    with parent_of(path, make=True) as (folder, name):
        try:
            write_draft(folder, [content], 0o644)
            os.replace(DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            discard(folder, DRAFT)


def discard(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def remove(path: str) -> None:
    """Removes a file, or a folder with what is in it."""
    with suppress(FileNotFoundError, NotADirectoryError), parent_of(path) as (folder, name):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.unlink(name, dir_fd=folder)
            return
        for inner in os.listdir(path):
            remove(f"{path}/{inner}")
        os.rmdir(name, dir_fd=folder)


def change_mode(path: str, mode: int) -> None:
    with parent_of(path) as (folder, name):
        try:
            found = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except PermissionError as refusal:
            try:
                os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)
            except (NotImplementedError, ValueError):  # before version 2.32, glibc cannot do that
                raise refusal from None
            return
    try:
        if os.fstat(found).st_mode != mode:
            os.fchmod(found, stat.S_IMODE(mode))
    finally:
        os.close(found)


def is_being_written(folder: int, name: str) -> bool:
    """Whether a program in any container has the file open for writing. Linux then refuses a lease on it."""
    if not _refuses_lease(folder, name):
        return False
    probe = f"{name[:100]}{DRAFT}"
    try:  # NFS refuses every lease
        os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        return not _refuses_lease(folder, probe)
    finally:
        discard(folder, probe)


def _refuses_lease(folder: int, name: str) -> bool:
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        with open_in(folder, name) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a broken lease ends the process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
