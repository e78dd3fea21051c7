"""Streams a volume into a tar file."""

import hashlib
import logging
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from pibox.system.engine.objects import Mount
from pibox.targets.container.volume import archive
from pibox.targets.container.volume.helper import Helper, blocks

log = logging.getLogger(__name__)
# tar exits 1 when a file changed while it was read. So does the docker CLI when it loses the engine.
FILE_CHANGED = 100
DATA = "/pibox-backup"  # where the helper has the data of services
TAR = f"""
for top in {BOX_HOME} {DATA}/{archive.SERVICE_PART}*; do
    [ -d "$top" ] || continue
    long=$(cd "$top" && find . -path "$(printf '%0{archive.PATH_LIMIT + 1}d' 0 | tr 0 '?')*" -print -quit)
    if [ -n "$long" ]; then
        [ "$top" = {BOX_HOME} ] && top='~' || top=${{top#{DATA}/}}
        long=$top${{long#.}}
        printf '%.60s... is over the limit of 4,095 bytes for a path, so tar could not restore it. ' "$long" >&2
        echo "Shorten or delete it." >&2
        exit 2
    fi
done
tar -cf- -C {BOX_HOME} --numeric-owner --sparse -b512 --warning=no-file-ignored "$@"
exit $(($? == 1 ? {FILE_CHANGED} : $?))
"""
WRITE_BEHIND = 64 * 2**20


@dataclass(frozen=True)
class Backup:
    file: Path
    size: int
    services: tuple[str, ...] = ()  # whose data it holds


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


def back_up(helper: Helper, file: Path, data: Mapping[str, str]) -> Backup:
    """Writes the backup, with each service's volume in `data`. The file gets its name once it is complete."""
    file.parent.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:2]  # so there are few lock files
    with flock(state_folder() / "backups" / f"{key}.lock", str(file)), draft_beside(file) as draft:
        _require_absent(file)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as sink:
            length = _write(helper, data, sink)
        _require_absent(file)
        draft.replace(file)
    return Backup(file, archive.HEADER_SIZE + length, tuple(data))


def _require_absent(file: Path) -> None:
    if os.path.lexists(file):
        raise BadInput("usage", f"{file} already exists. Nothing was changed.", "Give --to another name.")


def _write(helper: Helper, data: Mapping[str, str], sink: IO[bytes]) -> int:
    parts = {f"{archive.SERVICE_PART}{service}": volume for service, volume in data.items()}
    mounts = [Mount("volume", volume, f"{DATA}/{part}", read_only=True, no_copy=True) for part, volume in parts.items()]
    what = [rf"--transform=s,^\.,{archive.HOME_PART},S", ".", "-C", DATA, *parts] if parts else ["."]
    length = checksum = 0
    sink.write(archive.header(length, checksum))
    with replace(helper, mounts=mounts).running(["sh", "-c", TAR, "sh", *what], fine=(0, FILE_CHANGED)) as tar:
        assert tar.process.stdout
        for block in blocks(
            tar.process.stdout, f"Backing up {', '.join(filter(None, [helper.volume, *data.values()]))}"
        ):
            sink.write(block)
            length, checksum = length + len(block), zlib.crc32(block, checksum)
            if length % WRITE_BEHIND == 0 and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(sink.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # starts the disk's work early
    if tar.process.returncode:
        log.warning("Files changed during the backup. For a consistent backup, first run: %s", advise("down"))
    sink.seek(0)
    sink.write(archive.header(length, checksum, 2 if parts else 1))
    sink.flush()
    os.fsync(sink.fileno())
    return length
