"""pi's settings.json: read as pi reads it, under pi's own lock."""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import exact_json
from .protocol import EntryError

SIZE_LIMIT = 16 * 2**20
STALE_AFTER = 10  # seconds, as in pi
WAIT_LIMIT = 15


@contextmanager
def pi_lock(path: str) -> Iterator[None]:
    """Takes pi's lock. Hold it only briefly: a pi that waits 180 ms for it starts with no packages."""
    lock = f"{path}.lock"
    deadline = time.monotonic() + WAIT_LIMIT
    while not _take(lock):
        if time.monotonic() > deadline:
            raise EntryError(f"{lock} stayed locked for {WAIT_LIMIT} s. If no pi is running, remove it.")
        time.sleep(0.002)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.rmdir(lock)


def _take(lock: str) -> bool:
    with suppress(FileExistsError):
        os.mkdir(lock)
        return True
    with suppress(FileNotFoundError):
        found = os.lstat(lock)
        if not stat.S_ISDIR(found.st_mode) or os.listdir(lock):
            raise EntryError(
                f"{lock} is not an empty folder, so pi cannot clear it and ignores its settings. Remove it."
            )
        if time.time() - found.st_mtime > STALE_AFTER:
            os.rmdir(lock)
    return False


def read(path: str) -> bytes:
    if not os.path.exists(path):
        return b""
    if not os.path.isfile(path):
        raise EntryError(f"{path} is not a file. It is untouched, and no package is registered.")
    with open(path, "rb") as file:
        content = file.read(SIZE_LIMIT + 1)
    if len(content) > SIZE_LIMIT:
        raise EntryError(f"{path} is over the limit of 16 MiB. It is untouched.")
    return content


def parse(content: bytes, path: str) -> dict[str, Any]:
    if not content:
        return {}
    try:
        text = content.decode("utf-8-sig")
        settings = exact_json.loads(text)
        if not isinstance(settings, dict):
            raise json.JSONDecodeError("Expecting an object", text, len(text) - len(text.lstrip()))
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        raise _unusable(path, len(lines), len(lines[-1]) + 1, "Not UTF-8 text") from None
    except RecursionError:
        raise EntryError(f"{path} is nested too deeply to read. It is untouched.") from None
    except json.JSONDecodeError as error:
        raise _unusable(path, error.lineno, error.colno, _cause(error)) from None
    return settings


def _cause(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments"
    if error.doc.startswith(("}", "]"), error.pos) and error.doc[: error.pos].rstrip().endswith(","):
        return "JSON allows no comma before this bracket"
    return f"{error.msg}, at {error.doc[error.pos : error.pos + 3]!r}" if error.doc[error.pos :] else error.msg


def _unusable(path: str, line: int, column: int, cause: str) -> EntryError:
    return EntryError(f"{path}, line {line}, column {column}: {cause}. pi cannot use this file. It is untouched.")


def serialise(settings: dict[str, Any], like: bytes) -> bytes:
    content = exact_json.encode(settings)
    return content.replace(b"\n", b"\r\n") if b"\r\n" in like else content
