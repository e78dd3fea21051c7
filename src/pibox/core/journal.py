"""A record of the work that pibox commands have under way, so that the next command can clean up after a kill.

Each entry is a file of JSON lines, where a later line adds to the earlier ones. Its owner holds a lock on the file, and
the kernel releases that lock when the owner dies. An entry that nobody holds is *abandoned*.

The fast path imports this module, so it must import nothing slow.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pibox.core.paths import state_folder

FORMAT = 1


class JournalEntry:
    """An entry that this process holds."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file

    def add(self, facts: dict[str, Any], *, sync: bool = False) -> None:
        self._file.write(b"\n" + json.dumps(facts).encode())  # a new line first, in case the last one was cut short
        if sync:
            os.fsync(self._file.fileno())

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def release(self) -> None:
        self._file.close()


def begin(kind: str, facts: dict[str, Any]) -> JournalEntry:
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / f"{kind}.{FORMAT}.{time.time_ns()}-{os.urandom(3).hex()}"
    with _alone():
        entry = JournalEntry(path, path.open("xb", buffering=0))
        fcntl.flock(entry._file, fcntl.LOCK_EX)
    try:
        entry.add(facts)
    except BaseException:
        entry.remove()
        entry.release()
        raise
    return entry


def abandoned_names() -> list[str]:
    names = sorted(os.listdir(_folder())) if _folder().is_dir() else []
    return [name for name in names if _is_abandoned(_folder() / name)]


def abandoned(kind: str) -> list[Path]:
    """Returns the newest first, as their owners would have ended them. It leaves out those of a newer pibox."""
    return [_folder() / name for name in reversed(abandoned_names()) if name.startswith(f"{kind}.{FORMAT}.")]


def facts_of(path: Path) -> dict[str, Any]:
    """Returns nothing if the owner was killed before it wrote the entry, and so before it began the work."""
    facts: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().split(b"\n"):
            with suppress(ValueError):
                facts |= json.loads(line)
    return facts


def remove_empty() -> None:
    for path in (_folder() / name for name in abandoned_names()):
        if not facts_of(path) and (entry := adopt(path)):
            entry.remove()
            entry.release()


def adopt(path: Path) -> JournalEntry | None:
    """Takes over an abandoned entry. Returns None if another command was faster."""
    with _alone():
        file = _locked(path)
    return JournalEntry(path, file) if file else None


def _is_abandoned(path: Path) -> bool:
    with _alone():
        if file := _locked(path):
            file.close()
    return file is not None


def _locked(path: Path) -> BinaryIO | None:
    try:
        file = open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.exists():  # its owner may have finished since it was opened
            return file
    file.close()
    return None


@contextmanager
def _alone() -> Iterator[None]:
    """Keeps one command from taking another's brief look at an entry for ownership, or a new entry for abandoned."""
    descriptor = os.open(_folder(), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _folder() -> Path:
    return state_folder() / "journal"
