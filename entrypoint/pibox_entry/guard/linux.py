"""The system calls that the guard and the Docker service need, and Python 3.9 lacks."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

MODIFY, ATTRIB, MOVED_TO, CREATE = 0x2, 0x4, 0x80, 0x100
OVERFLOW, WATCH_ENDED, IS_FOLDER = 0x4000, 0x8000, 0x40000000
ONLY_A_PLAIN_FOLDER = 0x01000000 | 0x02000000
MOUNTS, USERS = 0x20000, 0x10000000  # kinds of namespace
CAPABILITIES = {"DAC_OVERRIDE": 1, "FOWNER": 3, "KILL": 5, "SETGID": 6, "SETUID": 7}
CAPABILITIES |= {"SYS_CHROOT": 18, "SYS_PTRACE": 19, "SYS_ADMIN": 21}
NOBODY = 65534

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Event(NamedTuple):
    watch: int
    mask: int
    name: str


class Inotify:
    def __init__(self) -> None:
        self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK))

    def fileno(self) -> int:
        return self._descriptor

    def watch(self, folder: str, mask: int) -> int:
        """Returns the watch's number, which stays the same for a folder that is renamed."""
        return _checked(_libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask | ONLY_A_PLAIN_FOLDER))

    def events(self) -> Iterator[Event]:
        """Yields one batch of the events that are waiting."""
        with suppress(BlockingIOError):
            batch, start = os.read(self._descriptor, 2**16), 0
            while start < len(batch):
                watch, mask, _, length = struct.unpack_from("iIII", batch, start)
                start += 16 + length
                yield Event(watch, mask, os.fsdecode(batch[start - length : start].rstrip(b"\0")))


def act_as(uid: int, gid: int) -> None:
    """Makes new files the user's. The real id is another, so that the box cannot set limits for this process."""
    _checked(_libc.prctl(8, 1, 0, 0, 0))  # PR_SET_KEEPCAPS
    os.setresgid(gid, gid, gid)
    os.setresuid(NOBODY, uid, NOBODY)


def keep_capabilities(*names: str) -> None:
    """Gives the calling thread exactly these capabilities."""
    bits = sum(1 << CAPABILITIES[name] for name in names)
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _checked(_libc.capset(header, struct.pack("6I", bits, bits, 0, 0, 0, 0)))


def separate_this_thread() -> None:
    """Lets the calling thread join a mount namespace by itself."""
    _checked(_libc.unshare(0x200))  # CLONE_FS


def join(namespace: int, kind: int) -> None:
    _checked(_libc.setns(namespace, kind))


def join_mounts(namespace: int) -> None:
    join(namespace, MOUNTS)


def new_namespace(kind: int) -> None:
    _checked(_libc.unshare(kind))


def allow_inspection() -> None:
    """After a change of user, a process's files in /proc would stay root's."""
    _checked(_libc.prctl(4, 1, 0, 0, 0))  # PR_SET_DUMPABLE


def copy_of_mount(place: int) -> int:
    """Returns a bind mount of an open file or folder, with the mounts below it. It is not attached anywhere yet."""
    return _checked(_libc.syscall(428, place, b"", 0x1 | 0x1000 | 0x8000))  # open_tree: CLONE, EMPTY_PATH, RECURSIVE


def attach(mount: int, place: int) -> None:
    _checked(_libc.syscall(429, mount, b"", place, b"", 0x4 | 0x40))  # move_mount, with both paths empty


def mount_id(place: int) -> bytes:
    with open(f"/proc/self/fdinfo/{place}", "rb") as file:
        return file.read().partition(b"mnt_id:")[2].split()[0]
