"""The backup format: a plain tar of the volume, whose pax comment holds its format, length and checksum."""

import errno
import io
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
from pibox.targets.container.volume.helper import blocks

FORMAT = 1
HEADER_SIZE = 1024
UNTOUCHED = "The volume is untouched."
DAMAGED = "it is truncated or damaged"
EXTENSION_LIMIT = 16 * 2**20  # of the pax headers and long names of one file together
SPARSE_LIMIT = 10_000_000  # pieces of one sparse file
PATH_LIMIT, NAME_LIMIT = 4095, 255  # Linux's, in bytes. tar packs a longer path, but cannot extract it

_BLOCK = tarfile.BLOCKSIZE
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_PAX_RECORD = re.compile(rb"(\d{1,20}) ([^=\0]*)=")
_PAX_KEYS = re.compile(rb"comment|path|linkpath|size|uid|gid|GNU\.sparse\.(name|major|numblocks)")
_CONTINUED_TYPE = b"M"  # the rest of a file that starts in another tar file
_SPARSE_FLAG, _NEXT_SPARSE_FLAG = 482, 504  # where a header, and then each block of its map, says that more follows
_PIECES_IN_A_BLOCK = 21


@dataclass(frozen=True)
class Contents:
    members: int
    owner: tuple[int, int] | None  # of the home directory


def header(length: int, checksum: int) -> bytes:
    """Returns the header. Its size is fixed, so that it can be written last. Other tars ignore its comment."""
    comment = f"pibox-backup format={FORMAT} length={length:020} crc32={checksum:08x}"
    return tarfile.TarInfo.create_pax_global_header({"comment": comment})


class _FirstBlock(tarfile.TarInfo):
    """Lets tarfile recognize a tar file, without reading all that its first header claims."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        return cls.frombuf(cast(IO[bytes], tar.fileobj).read(_BLOCK), "utf-8", "surrogateescape")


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
        is_ours = _check_sum(file)
        with plain_bytes(file) as stream:
            return _check_members(_members(stream), is_ours)
    except tarfile.ReadError:
        cause = "it is not a tar file"
    except tarfile.TarError:
        cause = DAMAGED
    except OSError as error:  # EINVAL comes from seeking past the largest size that a file can have
        cause = DAMAGED if error.errno == errno.EINVAL else error.strerror or str(error)
    except (EOFError, zlib.error, lzma.LZMAError, ValueError) as error:
        cause = str(error)
    raise StepFailed("backup-refused", f"{file} cannot be restored: {cause}.", UNTOUCHED)


def _check_sum(file: Path) -> bool:
    """Checks the length and the checksum. Returns False if pibox did not make the file."""
    with plain_bytes(file) as stream:
        first = stream.read(_BLOCK)
        is_global = any(first) and _parsed(first).type == tarfile.XGLTYPE
        comment = _pax_fields(_extension(stream, _parsed(first), 0)).get("comment", "") if is_global else ""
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


def _check_members(members: Iterator[tarfile.TarInfo], is_home: bool) -> Contents:
    count, owner = 0, None
    links: set[PurePosixPath] = set()
    for member in members:
        _check_extractable(member)
        path = PurePosixPath(member.name)
        for named in (path, *([PurePosixPath(member.linkname)] if member.islnk() else [])):
            above = (named, *named.parents) if named is path else named.parents
            if named.is_absolute() or ".." in named.parts or (links and not links.isdisjoint(above)):
                raise ValueError(f"{_start_of(member.name)} points outside the volume")
        if member.ischr() or member.isblk() or (not path.parts and not member.isdir()):
            raise ValueError(f"{_start_of(member.name)} is a device, or would replace the home directory")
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
    raise ValueError(f"tar cannot extract {_start_of(member.name)}, because {cause}")


def _start_of(path: str) -> str:
    return repr(path if len(path) <= 60 else f"{path[:60]}...")


def _members(stream: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """Reads the headers as GNU tar does. tarfile's own reader takes any time and memory that a header asks for."""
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
        raise ValueError(f"the sparse file {_start_of(member.name)} is over the limit of {SPARSE_LIMIT:,} pieces")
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
