"""Streams a volume into a tar file."""

import hashlib
import logging
import os
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO

from pibox.core.advice import advise
from pibox.core.drafts import draft_beside
from pibox.core.errors import BadInput
from pibox.core.mutex import flock
from pibox.core.paths import BOX_HOME, data_folder, state_folder
from pibox.system import machine
from pibox.targets.container.volume import archive
from pibox.targets.container.volume.helper import Helper, blocks

log = logging.getLogger(__name__)
# tar exits 1 when a file changed while it was read. So does the docker CLI when it loses the engine.
FILE_CHANGED = 100
TAR = f"""
long=$(cd {BOX_HOME} && find . -path "$(printf '%0{archive.PATH_LIMIT + 1}d' 0 | tr 0 '?')*" -print -quit)
if [ -n "$long" ]; then
    printf '%.60s... is over the limit of 4,095 bytes for a path, so tar could not restore it. ' "~${{long#.}}" >&2
    echo "Shorten or delete it." >&2
    exit 2
fi
tar -cf- -C {BOX_HOME} --numeric-owner --sparse -b512 --warning=no-file-ignored .
exit $(($? == 1 ? {FILE_CHANGED} : $?))
"""
WRITE_BEHIND = 64 * 2**20


@dataclass(frozen=True)
class Backup:
    file: Path
    size: int


def destination(volume: str, to: str | None) -> Path:
    given = Path(to).expanduser().absolute() if to else data_folder() / "backups"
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


def back_up(helper: Helper, file: Path) -> Backup:
    """Writes the backup. The file gets its name only after it is complete and synced."""
    file.parent.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:2]  # so there are few lock files
    with flock(state_folder() / "backups" / f"{key}.lock", str(file)), draft_beside(file) as draft:
        _require_absent(file)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as sink:
            length = _write(helper, sink)
        _require_absent(file)
        draft.replace(file)
    return Backup(file, archive.HEADER_SIZE + length)


def _require_absent(file: Path) -> None:
    if os.path.lexists(file):
        raise BadInput("usage", f"{file} already exists. Nothing was changed.", "Give --to another name.")


def _write(helper: Helper, sink: IO[bytes]) -> int:
    length = checksum = 0
    sink.write(archive.header(length, checksum))
    with helper.running(["sh", "-c", TAR], fine=(0, FILE_CHANGED)) as tar:
        assert tar.process.stdout
        for block in blocks(tar.process.stdout, f"Backing up {helper.volume}"):
            sink.write(block)
            length, checksum = length + len(block), zlib.crc32(block, checksum)
            if length % WRITE_BEHIND == 0 and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(sink.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # starts the disk's work early
    if tar.process.returncode:
        log.warning("Files changed during the backup. For a consistent backup, first run: %s", advise("down"))
    sink.seek(0)
    sink.write(archive.header(length, checksum))
    sink.flush()
    os.fsync(sink.fileno())
    return length
