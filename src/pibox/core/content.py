"""The content of a file that may be too large to hold in memory."""

import hashlib
import io
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

Content = bytes | Path | IO[bytes]  # an open file is a temporary one with no name, so a kill leaves nothing behind


@contextmanager
def opened(content: Content) -> Iterator[IO[bytes]]:
    if isinstance(content, bytes):
        yield io.BytesIO(content)
    elif isinstance(content, Path):
        with content.open("rb") as file:
            yield file
    else:
        content.seek(0)
        yield content


def size_of(content: Content) -> int:
    with opened(content) as file:
        return file.seek(0, os.SEEK_END)


def digest(content: Content) -> str:
    total = hashlib.sha256()
    with opened(content) as file:
        while block := file.read(2**20):
            total.update(block)
    return total.hexdigest()


def copy_to(content: Content, path: Path) -> None:
    with opened(content) as source, path.open("wb") as sink:
        shutil.copyfileobj(source, sink)


@contextmanager
def tar_of(files: Mapping[str, Content]) -> Iterator[IO[bytes]]:
    """Yields a pipe with a tar of the files, for a program's stdin. It never reaches the disk, so it may hold keys.

    Another thread reads the files until the block ends, so the block must not use them.
    """
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as pool, open(reading, "rb") as stream:
        written = pool.submit(_write_tar, files, writing)
        yield stream
    written.result()


def _write_tar(files: Mapping[str, Content], descriptor: int) -> None:
    with (
        suppress(BrokenPipeError),  # the program has ended, and says why
        open(descriptor, "wb") as sink,
        tarfile.open(fileobj=sink, mode="w|", format=tarfile.GNU_FORMAT, bufsize=2**16) as tar,
    ):
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = size_of(content)
            with opened(content) as file:
                tar.addfile(member, file)
