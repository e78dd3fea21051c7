"""Backs folders up, and restores them, wherever they are: on volumes in a helper, or on claims in a pod.

A restore stages every folder first, so a full disk or a broken stream loses nothing. Its caller then records that there
is no way back, and `finish_or_roll_back` does the rest.
"""

import hashlib
import logging
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.files import draft_beside
from pibox.core.mutex import flock
from pibox.core.paths import BOX_HOME, POD_WORKSPACE, data_folder, state_folder, user_path
from pibox.core.process import Done, blocks
from pibox.system.exec import LONG, Exec
from pibox.system.machine import Machine
from pibox.targets.box import archive
from pibox_entry.transfer.swap import STAGED

log = logging.getLogger(__name__)

UNCHANGED = "The home volume is unchanged."
WRITE_BEHIND = 64 * 2**20
SERVICES = "/services"
TRIES = 3
# tar exits 1 when a file changed while it was read. So does a client that loses its engine or its cluster.
FILE_CHANGED = 100
# FOLDERS ARGUMENT...: packs what the arguments name, after looking for paths that are too long in the folders.
PACK = f"""
for top in $1; do
    long=$(cd "$top" && find . -path "$(printf '%0{archive.PATH_LIMIT + 1}d' 0 | tr 0 '?')*" -print -quit)
    if [ -n "$long" ]; then
        [ "$top" = "$HOME" ] && top='~' || top=${{top#/}}
        long=$top${{long#.}}
        printf '%.60s... is over the limit of 4,095 bytes for a path, so tar could not restore it. ' "$long" >&2
        echo "Shorten or delete it." >&2
        exit 2
    fi
done
shift
LC_ALL=C tar -cf- --numeric-owner --sparse -b512 --warning=no-file-ignored --absolute-names --totals "$@"
exit $(($? == 1 ? {FILE_CHANGED} : $?))
"""
# FOLDER PART [OLD_UID OLD_GID UID GID]: stages that part of stdin. Unless it runs as root, the files become the user's.
UNPACK = f"""
mkdir -p "$0" && cd "$0" && rm -rf {STAGED} && mkdir {STAGED}
tar -xf- -C {STAGED} --numeric-owner --same-permissions ${{1:+"--transform=s,^$1,.,S" "$1"}}
cat >/dev/null
[ "$2" = "$4" ] || find {STAGED} -uid "$2" -execdir chown -h "$4" {{}} +
[ "$3" = "$5" ] || find {STAGED} -gid "$3" -execdir chgrp -h "$5" {{}} +
sync --file-system .
"""
STAGE_NOTHING = f'cd "$0"; rm -rf {STAGED}; mkdir {STAGED}; chown --reference=. {STAGED}; chmod --reference=. {STAGED}'
Pausing = Callable[[], AbstractContextManager[bool]]  # freezes whatever writes, and yields whether it could


class Backup(NamedTuple):
    file: Path
    size: int
    services: tuple[str, ...] = ()  # whose data it holds
    has_workspace: bool = False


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


def _write_stream(sink: IO[bytes], tar: Iterable[bytes], version: int) -> int:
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


def service_folder(service: str) -> str:
    return f"{SERVICES}/{service}"


class Parts(NamedTuple):
    """What a backup holds beside the home directory."""

    services: Sequence[str] = ()
    has_workspace: bool = False

    @property
    def version(self) -> int:
        return 3 if self.has_workspace else 2 if self.services else 1

    @property
    def names(self) -> dict[str, str]:
        """The name in the file of each folder. The home directory comes first."""
        names = {BOX_HOME: archive.HOME_PART if self.version > 1 else "."}
        if self.has_workspace:
            names[POD_WORKSPACE] = archive.WORKSPACE_PART
        return names | {service_folder(service): archive.SERVICE_PART + service for service in self.services}

    @property
    def folders(self) -> list[str]:
        return list(self.names)


class BackupSource(NamedTuple):
    """Folders to back up."""

    exec: Exec
    parts: Parts
    label: str
    tar_options: Sequence[str] = ()
    pausing: Pausing = lambda: nullcontext(False)


def back_up(source: BackupSource, file: Path) -> Backup:
    with new_file(file) as sink, ExitStack() as paused:
        length, has_changed = _write(source, sink)
        if has_changed and paused.enter_context(source.pausing()):
            log.info("A file changed while it was read, so the box is paused and the backup starts again")
            length, has_changed = _write(source, sink)
        paused.close()
    if has_changed:
        log.warning("Files changed during the backup. For a consistent backup, first run: %s", advise("down"))
    return Backup(file, archive.HEADER_SIZE + length, tuple(source.parts.services), source.parts.has_workspace)


def _write(source: BackupSource, sink: IO[bytes]) -> tuple[int, bool]:
    """Returns the length, and whether a file changed while it was read."""
    names = source.parts.names
    renaming = [f"--transform=s,^{folder},{name},S" for folder, name in names.items()]
    command = ["sh", "-c", PACK, "sh", " ".join(names), *source.tar_options, *renaming, *names]
    for attempt in range(TRIES):
        if attempt:
            log.info("The connection was cut off, so the backup starts again")
        sink.seek(0)
        sink.truncate()
        with source.exec.stream(*command, bulk=True, check=False) as tar:
            length = _write_stream(sink, blocks(tar.stdout, f"Backing up {source.label}"), source.parts.version)
            status, errors = tar.wait(), tar.errors
        is_fine = status in (0, FILE_CHANGED)
        if is_fine and f"Total bytes written: {length} " in errors:  # a client can exit with 0 after it lost the end
            return length, bool(status)
        if not is_fine and (reason := re.sub(r"Total bytes written.*", "", errors).strip()):
            break
    else:
        reason = f"The connection was cut off {TRIES} times. No backup was written."
    raise source.exec.failure(Done(command, status or 1, b"", reason.encode()))


def safety_backup(source: BackupSource, file: Path) -> Backup:
    """The file is checked, because it is about to be the only copy."""
    made = back_up(source, file)
    archive.check(made.file)
    log.info("The old contents are backed up in %s", made.file)
    return made


def with_files(place: Exec, folders: Sequence[str]) -> list[str]:
    """Returns the folders that are not empty."""
    return list(place.call("swap.with-files", folders=folders))


def stage(
    place: Exec, file: Path, contents: archive.Contents, parts: Parts, new_owners: dict[str, tuple[int, int]]
) -> None:
    """In a folder of `new_owners`, the files of the backup's user get those ids."""
    for folder, name in (parts.names | {BOX_HOME: contents.home_part}).items():
        ids = [*contents.owner, *new_owners[folder]] if contents.owner and folder in new_owners else []
        with (
            archive.plain_bytes(file) as stream,
            place.stream("sh", "-ec", UNPACK, folder, name, *map(str, ids), stdin=True, bulk=True) as tar,
        ):
            tar.stdin.writelines(blocks(stream, f"Restoring {name or archive.HOME_PART}"))


def stage_empty_home(place: Exec) -> None:
    place.run("sh", "-ec", STAGE_NOTHING, BOX_HOME, timeout=LONG)


def untouched(place: Exec, folders: Sequence[str]) -> list[str]:
    """Returns the folders that have staged files, and whose switch has not begun."""
    return list(place.call("swap.untouched", timeout=LONG, folders=folders))


def finish_or_roll_back(place: Exec, folders: Sequence[str], *, is_committed: bool) -> None:
    """Puts the staged files in place, or else deletes them. It can be repeated after a kill at any point."""
    place.call("swap.switch" if is_committed else "swap.clear", timeout=LONG, folders=folders)
