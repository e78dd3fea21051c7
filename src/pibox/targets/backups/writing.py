"""Writes a backup file from a tar stream."""

import hashlib
import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO

from pibox.core.advice import advise
from pibox.core.drafts import draft_beside
from pibox.core.errors import BadInput
from pibox.core.mutex import flock
from pibox.core.paths import data_folder, state_folder, user_path
from pibox.system import machine
from pibox.targets.backups import archive

log = logging.getLogger(__name__)
WRITE_BEHIND = 64 * 2**20
# tar exits 1 when a file changed while it was read. So does a client that loses its engine or its cluster.
FILE_CHANGED = 100
# TAR FOLDERS ARGUMENT...: packs what the arguments name, after looking for paths that are too long in the folders.
TAR = f"""
for top in $1; do
    [ -d "$top" ] || continue
    long=$(cd "$top" && find . -path "$(printf '%0{archive.PATH_LIMIT + 1}d' 0 | tr 0 '?')*" -print -quit)
    if [ -n "$long" ]; then
        [ "$top" = "$HOME" ] && top='~' || top=${{top#/pibox-backup/}}
        long=$top${{long#.}}
        printf '%.60s... is over the limit of 4,095 bytes for a path, so tar could not restore it. ' "$long" >&2
        echo "Shorten or delete it." >&2
        exit 2
    fi
done
shift
tar -cf- --numeric-owner --sparse -b512 --warning=no-file-ignored "$@"
exit $(($? == 1 ? {FILE_CHANGED} : $?))
"""


def destination(volume: str, to: str | None) -> Path:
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
    host = machine.current().host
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


def warn_of_changed_files() -> None:
    log.warning("Files changed during the backup. For a consistent backup, first run: %s", advise("down"))


def _require_absent(file: Path) -> None:
    if os.path.lexists(file):
        raise BadInput("usage", f"{file} already exists. Nothing was changed.", "Give --to another name.")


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
