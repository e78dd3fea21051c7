"""Writes a backup file from a tar stream."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO

from pibox.core.drafts import draft_beside
from pibox.core.errors import BadInput
from pibox.core.mutex import flock
from pibox.core.paths import data_folder, state_folder, user_path
from pibox.system.machine import Machine
from pibox.targets.backups import archive

WRITE_BEHIND = 64 * 2**20


def destination(there: Machine, volume: str, to: str | None) -> Path:
    given = user_path(to).absolute() if to else data_folder() / "backups"
    if to and not to.endswith("/") and not given.is_dir():
        if given.suffix in (".gz", ".tgz", ".xz", ".bz2", ".zst", ".zip"):
            raise BadInput(
                "usage",
                f"A backup is an uncompressed tar file, so {given.name} would be a misleading name.",
                "Use a name that ends in .tar.",
            )
        _require_absent(given)
        return given
    host = there.host
    stem = f"{f'{host}-' if host else ''}{volume}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    return next(file for n in count() if not (file := given / f"{stem}{f'-{n}' if n else ''}.tar").exists())


@contextmanager
def new_file(file: Path) -> Iterator[IO[bytes]]:
    """Yields the file to write, which gets its name only if the block succeeds."""
    file.parent.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:2]  # so there are few lock files
    with flock(state_folder() / "backups" / f"{key}.lock", str(file)), draft_beside(file) as draft:
        _require_absent(file)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as sink:
            yield sink
            sink.flush()
            os.fsync(sink.fileno())
        _require_absent(file)
        draft.replace(file)


def _require_absent(file: Path) -> None:
    if os.path.lexists(file):
        raise BadInput("usage", f"{file} already exists.", "Give --to another name.", unchanged=True)


def write(sink: IO[bytes], tar: Iterable[bytes], version: int) -> int:
    """Writes the header and the tar stream, and returns the length of that stream."""
    length = checksum = 0
    sink.write(archive.header(length, checksum))
    for block in tar:
        sink.write(block)
        length, checksum = length + len(block), zlib.crc32(block, checksum)
        if length % WRITE_BEHIND == 0 and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(sink.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # starts the disk's work early
    sink.seek(0)
    sink.write(archive.header(length, checksum, version))
    return length
