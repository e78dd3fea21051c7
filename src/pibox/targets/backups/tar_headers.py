"""Reads the headers of a tar file as GNU tar does, within limits.

Python's tarfile takes as much memory as a header asks for, and some versions take hours over a long pax header.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import IO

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


def comment(stream: IO[bytes]) -> str:
    """Returns the comment in the global pax header, if the file starts with one."""
    first = stream.read(_BLOCK)
    is_global = any(first) and _parsed(first).type == tarfile.XGLTYPE
    return _pax_fields(_extension(stream, _parsed(first), 0)).get("comment", "") if is_global else ""


def start_of(path: str) -> str:
    return repr(path if len(path) <= 60 else f"{path[:60]}...")


def members(stream: IO[bytes]) -> Iterator[tarfile.TarInfo]:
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
