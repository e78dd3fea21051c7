"""The backup format: a plain tar of the volume, whose pax comment holds its format, length and checksum."""

import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.targets.container.volume.helper import blocks

FORMAT = 1
HEADER_SIZE = 1024
UNTOUCHED = "The volume is untouched."


@dataclass(frozen=True)
class Contents:
    members: int
    owner: tuple[int, int] | None  # of the home directory


def header(length: int, checksum: int) -> bytes:
    """Returns the header. Its size is fixed, so that it can be written last. Other tars ignore its comment."""
    comment = f"pibox-backup format={FORMAT} length={length:020} crc32={checksum:08x}"
    return tarfile.TarInfo.create_pax_global_header({"comment": comment})


@contextmanager
def plain_bytes(file: Path) -> Iterator[IO[bytes]]:
    """Yields the bytes of a tar file, decompressed if the user has compressed it."""
    with tarfile.open(file) as tar:
        stream = cast(IO[bytes], tar.fileobj)
        stream.seek(0)
        yield stream


def check(file: Path) -> Contents:
    """Reads and checks the whole backup. A tar that pibox did not make has no checksum, and must hold a home."""
    if not file.is_file():
        raise BadInput("usage", f"{file} is not a file.", UNTOUCHED)
    try:
        with tarfile.open(file) as tar:
            return _check_members(tar, _check_sum(file, tar.pax_headers.get("comment", "")))
    except tarfile.ReadError as error:
        cause = "it is not a tar file" if "\n" in str(error) else str(error)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError) as error:
        cause = str(error)
    raise StepFailed("backup-refused", f"{file} cannot be restored: {cause}.", UNTOUCHED)


def _check_sum(file: Path, comment: str) -> bool:
    """Checks the length and the checksum. Returns False if pibox did not make the file."""
    if not (named := re.match(r"pibox-backup format=(\d+)", comment)):
        return False
    if int(named[1]) > FORMAT:
        raise BadInput(
            "newer-format", f"{file} has format {named[1]}, from a newer pibox.", f"{UNTOUCHED} Upgrade pibox."
        )
    length = checksum = 0
    with plain_bytes(file) as stream:
        stated = stream.read(HEADER_SIZE)
        for block in blocks(stream, "Checking the backup"):
            length, checksum = length + len(block), zlib.crc32(block, checksum)
    if stated != header(length, checksum):
        raise ValueError(
            "it is damaged" if f"length={length:020}" in comment else "it is truncated, or has data appended"
        )
    return True


def _check_members(tar: tarfile.TarFile, is_home: bool) -> Contents:
    count, owner = 0, None
    links: set[PurePosixPath] = set()
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
        path = PurePosixPath(member.name)
        for named in (path, *([PurePosixPath(member.linkname)] if member.islnk() else [])):
            above = (named, *named.parents) if named is path else named.parents
            if named.is_absolute() or ".." in named.parts or (links and not links.isdisjoint(above)):
                raise ValueError(f"{member.name!r} points outside the volume")
        if member.ischr() or member.isblk() or (not path.parts and not member.isdir()):
            raise ValueError(f"{member.name!r} is a device, or would replace the home directory")
        if member.issym() or (member.islnk() and PurePosixPath(member.linkname) in links):
            links.add(path)
        if not path.parts or (owner is None and len(path.parts) == 1):
            owner = member.uid, member.gid
        count, is_home = count + 1, is_home or path.parts[:1] == (".pi",)
    # tarfile takes a damaged header, or a missing one, for the end.
    stream = cast(IO[bytes], tar.fileobj)
    stream.seek(tar.offset)
    if stream.read(1024) != bytes(1024):
        raise ValueError("it is truncated or damaged")
    if not count:
        raise ValueError("it holds no files")
    if not is_home:
        raise ValueError(
            f"it has no .pi folder at its top, so it is not a home directory. Unpack it, and use `{advise('import')}`"
        )
    return Contents(count, owner)
