"""The backup format: a plain tar of the volume, whose pax comment holds its format, length and checksum.

Format 1 has the home directory at its top. Format 2 is only for a box with service data: it has the folders `home`
and `services/NAME`. Format 3 is only for a pod, and also has the folder `workspace`.

pibox parses the headers itself, because Python's `tarfile` takes as much memory as a header asks for.
"""

import errno
import io
import itertools
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Self, cast

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.core.process import blocks

DAMAGED = "it is truncated or damaged"
EXTENSION_LIMIT = 16 * 2**20  # of the pax headers and long names of one file together
SPARSE_LIMIT = 10_000_000  # pieces of one sparse file
_BLOCK = tarfile.BLOCKSIZE
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_PAX_RECORD = re.compile(rb"(\d{1,20}) ([^=\0]*)=")
_PAX_KEYS = re.compile(rb"comment|path|linkpath|size|uid|gid|GNU\.sparse\.(name|major|numblocks)")
_SPARSE_FLAG, _NEXT_SPARSE_FLAG = 482, 504  # where a header, and then each block of its map, says that more follows
_PIECES_IN_A_BLOCK = 21
FORMAT = 3
HOME_PART, WORKSPACE_PART, SERVICE_PART = "home", "workspace", "services/"
HEADER_SIZE = 1024
UNTOUCHED = "The volume is untouched."
PATH_LIMIT, NAME_LIMIT = 4095, 255  # Linux's, in bytes. tar packs a longer path, but cannot extract it
_CONTINUED_TYPE = b"M"  # the rest of a file that starts in another tar file


def comment_of(stream: IO[bytes]) -> str:
    """Returns the comment in the global pax header, if the file starts with one."""
    first = stream.read(_BLOCK)
    is_global = any(first) and _parsed(first).type == tarfile.XGLTYPE
    return _pax_fields(_extension(stream, _parsed(first), 0)).get("comment", "") if is_global else ""


def start_of(path: str) -> str:
    return repr(path if len(path) <= 60 else f"{path[:60]}...")


def members_of(stream: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    shared: dict[str, str] = {}
    own: dict[str, str] = {}
    long_names: dict[str, str] = {}
    used = 0
    while any(block := _read(stream, _BLOCK)):
        member = _parsed(block)
        if member.type in (*_PAX_TYPES, *_LONG_NAMES):
            content = _extension(stream, member, used)
            used += _BLOCK + len(content)
            if member.type in _LONG_NAMES:
                long_names[_LONG_NAMES[member.type]] = _text(content)
            elif member.type == tarfile.XGLTYPE:
                shared = _pax_fields(content)
            else:
                own = _pax_fields(content)
            continue
        fields = long_names | shared | own
        own, long_names, used = {}, {}, 0
        name = fields.get("GNU.sparse.name", fields.get("path", member.name))
        member.name, member.linkname = name.rstrip("/") or name, fields.get("linkpath", member.linkname)
        member.size, member.uid, member.gid = (
            _number(fields.get(key, str(getattr(member, key)))) for key in ("size", "uid", "gid")
        )
        # tar lists the data of such a member as data, but extracts it as more members.
        has_stray_data = member.size and (member.issym() or member.isfifo() or (member.isreg() and name.endswith("/")))
        if has_stray_data or member.size >= 2**62 or max(member.uid, member.gid) >= 2**32:
            raise ValueError(DAMAGED)
        yield member
        _skip_data(stream, member, block, fields)
    if any(_read(stream, _BLOCK)):  # two empty blocks end a tar file
        raise ValueError(DAMAGED)
    while stream.read(2**20):  # a compressed file has its own checksum at its end
        pass


def _skip_data(stream: IO[bytes], member: tarfile.TarInfo, block: bytes, fields: dict[str, str]) -> None:
    """A sparse file has a map of its pieces: in the blocks after its header, in its pax header, or in its data."""
    if not member.isreg() and member.type in tarfile.SUPPORTED_TYPES:
        return
    pieces, left = _number(fields.get("GNU.sparse.numblocks", "0")), _padded(member.size)
    has_more = member.type == tarfile.GNUTYPE_SPARSE and block[_SPARSE_FLAG]
    while has_more and pieces <= SPARSE_LIMIT:
        pieces, has_more = pieces + _PIECES_IN_A_BLOCK, _read(stream, _BLOCK)[_NEXT_SPARSE_FLAG]
    if fields.get("GNU.sparse.major") == "1" and left:
        pieces, left = _number(_text(_read(stream, _BLOCK)).partition("\n")[0]), left - _BLOCK
    if pieces > SPARSE_LIMIT:
        raise ValueError(f"the sparse file {start_of(member.name)} is over the limit of {SPARSE_LIMIT:,} pieces")
    stream.seek(left, io.SEEK_CUR)


def _extension(stream: IO[bytes], member: tarfile.TarInfo, used: int) -> bytes:
    """Returns the content of a pax header or a long name."""
    if not 0 <= member.size <= EXTENSION_LIMIT - used:
        raise ValueError("the headers of one file are over the limit of 16 MiB")
    return _read(stream, _padded(member.size))[: member.size]


def _pax_fields(content: bytes) -> dict[str, str]:
    """Returns the fields that matter here. A record is `LENGTH KEY=VALUE` and a newline."""
    fields, start = {}, 0
    while start < len(content) and content[start]:
        record = _PAX_RECORD.match(content, start)
        if not record or not content.startswith(b"\n", last := start + int(record[1]) - 1) or last < record.end():
            raise ValueError(DAMAGED)
        if _PAX_KEYS.fullmatch(record[2]):
            fields[_text(record[2])] = _text(content[record.end() : last])
        start = last + 1
    return fields


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(content := stream.read(size)) < size:
        raise ValueError("it is truncated: unexpected end of data")
    return content


def _parsed(block: bytes) -> tarfile.TarInfo:
    return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")


def _text(content: bytes) -> str:
    return content.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise ValueError(DAMAGED)
    return int(text)


def _padded(size: int) -> int:
    return size + -size % _BLOCK


@dataclass(frozen=True)
class Contents:
    members: int
    owner: tuple[int, int] | None  # of the home directory
    services: tuple[str, ...] = ()  # whose data it holds
    has_workspace: bool = False

    @property
    def home_part(self) -> str:
        """The folder that has the home directory, or nothing if that is at the top."""
        return HOME_PART if self.services or self.has_workspace else ""


def header(length: int, checksum: int, version: int = 1) -> bytes:
    """Returns the header. Its size is fixed, so that it can be written last. Other tars ignore its comment."""
    comment = f"pibox-backup format={version} length={length:020} crc32={checksum:08x}"
    return tarfile.TarInfo.create_pax_global_header({"comment": comment})


class _FirstBlock(tarfile.TarInfo):
    """Lets tarfile recognize a tar file, without reading all that its first header claims."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        return cls.frombuf(cast(IO[bytes], tar.fileobj).read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")


@contextmanager
def plain_bytes(file: Path) -> Iterator[IO[bytes]]:
    """Yields the bytes of a tar file, decompressed if the user has compressed it."""
    with tarfile.open(file, tarinfo=_FirstBlock) as tar:
        stream = cast(IO[bytes], tar.fileobj)
        stream.seek(0)
        yield stream


def check(file: Path) -> Contents:
    """Reads and checks the whole backup. A tar that pibox did not make has no checksum, and must hold a home."""
    if not file.is_file():
        raise BadInput("usage", f"{file} is not a file.", UNTOUCHED)
    try:
        version = _check_sum(file)
        with plain_bytes(file) as stream:
            members = members_of(stream)
            return _check_parts(members, version) if version and version > 1 else _check_members(members, version == 1)
    except tarfile.ReadError:
        cause = "it is not a tar file"
    except tarfile.TarError:
        cause = DAMAGED
    except OSError as error:  # EINVAL comes from seeking past the largest size that a file can have
        cause = DAMAGED if error.errno == errno.EINVAL else error.strerror or str(error)
    except (EOFError, zlib.error, lzma.LZMAError, ValueError) as error:
        cause = str(error)
    raise StepFailed("backup-refused", f"{file} cannot be restored: {cause}.", UNTOUCHED)


def _check_sum(file: Path) -> int | None:
    """Checks the length and the checksum. Returns the format, or None if pibox did not make the file."""
    with plain_bytes(file) as stream:
        comment = comment_of(stream)
    if not (named := re.match(r"pibox-backup format=(\d+)", comment)):
        return None
    if (version := int(named[1])) > FORMAT:
        raise BadInput(
            "newer-format", f"{file} has format {named[1]}, from a newer pibox.", f"{UNTOUCHED} Upgrade pibox."
        )
    length = checksum = 0
    with plain_bytes(file) as stream:
        stated = stream.read(HEADER_SIZE)
        for block in blocks(stream, "Checking the backup"):
            length, checksum = length + len(block), zlib.crc32(block, checksum)
    if stated != header(length, checksum, version):
        raise ValueError(
            "it is damaged" if f"length={length:020}" in comment else "it is truncated, or has data appended"
        )
    return version


def _check_parts(members: Iterator[tarfile.TarInfo], version: int) -> Contents:
    """Checks each part as the tar file that it becomes when it is extracted to its own volume."""
    parts: dict[str, Contents] = {}
    for part, its_members in itertools.groupby(members, _part_of):
        if part in parts:
            raise ValueError(DAMAGED)
        parts[part] = _check_members((_inside(part, member) for member in its_members), is_home=True)
    services = tuple(part.removeprefix(SERVICE_PART) for part in parts if part.startswith(SERVICE_PART))
    if HOME_PART not in parts or (version == 2 and not services):
        raise ValueError("it lacks the home directory, or the data of its services")
    if (has_workspace := WORKSPACE_PART in parts) != (version == 3):
        raise ValueError(DAMAGED)
    return Contents(sum(each.members for each in parts.values()), parts[HOME_PART].owner, services, has_workspace)


def _part_of(member: tarfile.TarInfo) -> str:
    if not (
        part := re.match(rf"({HOME_PART}|{WORKSPACE_PART}|{SERVICE_PART}[a-z][a-z0-9-]{{0,29}})(?=/|\Z)", member.name)
    ):
        raise ValueError(f"{start_of(member.name)} belongs to neither the home directory nor a service")
    return part[1]


def _inside(part: str, member: tarfile.TarInfo) -> tarfile.TarInfo:
    if member.islnk():
        if not member.linkname.startswith(f"{part}/"):
            raise ValueError(f"{start_of(member.name)} points outside the volume")
        member.linkname = "." + member.linkname.removeprefix(part)
    member.name = "." + member.name.removeprefix(part)
    return member


def _check_members(members: Iterator[tarfile.TarInfo], is_home: bool) -> Contents:
    count, owner = 0, None
    links: set[PurePosixPath] = set()
    for member in members:
        _check_extractable(member)
        path = PurePosixPath(member.name)
        for named in (path, *([PurePosixPath(member.linkname)] if member.islnk() else [])):
            above = (named, *named.parents) if named is path else named.parents
            if named.is_absolute() or ".." in named.parts or (links and not links.isdisjoint(above)):
                raise ValueError(f"{start_of(member.name)} points outside the volume")
        if member.ischr() or member.isblk() or (not path.parts and not member.isdir()):
            raise ValueError(f"{start_of(member.name)} is a device, or would replace the home directory")
        if member.issym() or (member.islnk() and PurePosixPath(member.linkname) in links):
            links.add(path)
        if not path.parts or (owner is None and len(path.parts) == 1):
            owner = member.uid, member.gid
        count, is_home = count + 1, is_home or path.parts[:1] == (".pi",)
    if not count:
        raise ValueError("it holds no files")
    if not is_home:
        raise ValueError(
            f"it has no .pi folder at its top, so it is not a home directory. Unpack it, and use `{advise('import')}`"
        )
    return Contents(count, owner)


def _check_extractable(member: tarfile.TarInfo) -> None:
    path, target = (text.encode("utf-8", "surrogateescape") for text in (member.name, member.linkname))
    if len(path) > PATH_LIMIT:
        cause = f"its path is over the limit of {PATH_LIMIT:,} bytes"
    elif any(len(name) > NAME_LIMIT for name in path.split(b"/")):
        cause = f"a name in its path is over the limit of {NAME_LIMIT} bytes"
    elif (member.issym() or member.islnk()) and not 0 < len(target) <= PATH_LIMIT:
        cause = f"the target of this link is empty, or over the limit of {PATH_LIMIT:,} bytes"
    elif member.type == _CONTINUED_TYPE:
        cause = "it starts in another tar file"
    else:
        return
    raise ValueError(f"tar cannot extract {start_of(member.name)}, because {cause}")
