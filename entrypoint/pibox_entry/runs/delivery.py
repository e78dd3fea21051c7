"""What a box has left, as one stream. Each file is a line of JSON and then its bytes.

The line has the kind, the size, and the path of the submodule that the file is for. The progress comes first, and the
run's own transcript before those of its subagents.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

BLOCK = 2**20


class Item(NamedTuple):
    kind: str
    size: int
    repository: str
    start: int


def write_progress(sink: IO[bytes], progress: dict[str, Any]) -> None:
    content = json.dumps(progress).encode()
    sink.write(_header("progress", len(content), "") + content)


def write_file(sink: IO[bytes], kind: str, path: str, repository: str = "") -> None:
    """A file that is still growing is sent as far as it has got."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            write_item(sink, file, Item(kind, os.fstat(file.fileno()).st_size, repository, 0))


def write_item(sink: IO[bytes], source: IO[bytes], item: Item) -> None:
    sink.write(_header(*item[:3]))
    copy(sink, source, item)


def copy(sink: IO[bytes], source: IO[bytes], item: Item) -> None:
    source.seek(item.start)
    for done in range(0, item.size, BLOCK):
        size = min(BLOCK, item.size - done)
        sink.write(source.read(size).ljust(size, b"\n"))


def items_in(source: IO[bytes]) -> Iterator[Item]:
    source.seek(0)
    while header := source.readline():
        yield (item := Item(*json.loads(header), source.tell()))  # type: ignore[call-arg]
        source.seek(item.start + item.size)


def progress_in(source: IO[bytes]) -> dict[str, Any]:
    with suppress(StopIteration, ValueError, TypeError, RecursionError):
        return dict(json.loads(source.read(next(items_in(source)).size)))
    return {}


def _header(kind: str, size: int, repository: str) -> bytes:
    return json.dumps([kind, size, repository]).encode() + b"\n"
