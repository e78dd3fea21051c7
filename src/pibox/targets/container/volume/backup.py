"""Streams a volume into a tar file."""

import logging
import os
import tempfile
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.paths import BOX_HOME, data_folder
from pibox.system import machine
from pibox.targets.container.volume import archive
from pibox.targets.container.volume.helper import Helper, blocks

log = logging.getLogger(__name__)
# tar exits 1 when a file changed while it was read. So does the docker CLI when it loses the engine.
FILE_CHANGED = 100
TAR = f"""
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
        if os.path.lexists(given):
            raise BadInput("usage", f"{given} already exists. Nothing was changed.", "Give --to another name.")
        return given
    host = machine.current().host
    stem = f"{f'{host}-' if host else ''}{volume}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    return next(file for n in count() if not (file := given / f"{stem}{f'-{n}' if n else ''}.tar").exists())


def back_up(helper: Helper, file: Path) -> Backup:
    """Writes the backup. The file gets its name only after it is complete and synced."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
        try:
            length = checksum = 0
            draft.write(archive.header(length, checksum))
            with helper.running(["sh", "-c", TAR], fine=(0, FILE_CHANGED)) as tar:
                assert tar.process.stdout
                for block in blocks(tar.process.stdout, f"Backing up {helper.volume}"):
                    draft.write(block)
                    length, checksum = length + len(block), zlib.crc32(block, checksum)
                    if length % WRITE_BEHIND == 0 and hasattr(os, "posix_fadvise"):
                        os.posix_fadvise(draft.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # starts the disk's work early
            if tar.process.returncode:
                log.warning("Files changed during the backup. For a consistent backup, first run: %s", advise("down"))
            draft.seek(0)
            draft.write(archive.header(length, checksum))
            draft.flush()
            os.fsync(draft.fileno())
            os.replace(draft.name, file)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    return Backup(file, archive.HEADER_SIZE + length)
