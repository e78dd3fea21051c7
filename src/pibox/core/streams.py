"""Reads a stream of any length, in blocks or in lines."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import IO

log = logging.getLogger(__name__)
BLOCK, LINE_LIMIT = 2**20, 2**14


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def blocks(source: IO[bytes], doing: str) -> Iterator[bytes]:
    """Yields a stream in blocks, and logs the progress every few seconds."""
    log.info("%s", doing)
    total, next_word = 0, time.monotonic() + 2
    while block := source.read(BLOCK):
        yield block
        total += len(block)
        if time.monotonic() > next_word:
            log.info("%s: %s", doing, size_text(total))
            next_word = time.monotonic() + 5


def show_lines(stream: IO[bytes] | None, show: Callable[[str], None]) -> None:
    while stream and (line := stream.readline(LINE_LIMIT)):
        show(line.decode("utf-8", "replace").rstrip("\n"))
