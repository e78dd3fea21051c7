"""`pibox cp`: the same code sends and receives, in the box and on the user's machine. It trusts no sender.

Each entry is a line of JSON, and a file's bytes follow that. An empty line ends the stream. Nothing is ever replaced.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import IO, Any

from ..protocol import EntryError

BLOCK, LINE_LIMIT = 2**20, 2**16
BROKEN = "The copy was cut off, so nothing was copied."


def send(paths: Sequence[str], sink: IO[bytes], left_out: Collection[str] = ()) -> None:
    """Follows a link that is named itself, and sends any other as a link."""
    for number, path in enumerate(paths):
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise EntryError(f"{path} is not a file or a folder." if os.path.exists(path) else f"There is no {path}.")
        _send(os.path.realpath(path), [str(number)], sink, left_out)
    sink.write(b"\n")
    sink.flush()


def _send(path: str, parts: list[str], sink: IO[bytes], left_out: Collection[str]) -> None:
    def announce(**more: object) -> None:
        sink.write(json.dumps({"parts": parts, "mode": stat.S_IMODE(mode), **more}).encode() + b"\n")

    if stat.S_ISLNK(mode := os.lstat(path).st_mode):
        announce(link=os.readlink(path))
    elif stat.S_ISDIR(mode):
        announce()
        for name in sorted(os.listdir(path)):
            if (inner := os.path.join(path, name)) not in left_out:
                _send(inner, [*parts, name], sink, left_out)
    elif stat.S_ISREG(mode):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            announce(size=(size := (found := os.fstat(file.fileno())).st_size), time=int(found.st_mtime))
            _copy(file, sink, size, f"{path} was shortened while it was read.")


def _copy(source: IO[bytes], sink: IO[bytes], size: int, if_short: str) -> None:
    while size > 0:
        if not (block := source.read(min(size, BLOCK))):
            raise EntryError(if_short)
        sink.write(block)
        size -= len(block)


def places(names: Sequence[str], destination: str, *, numbered: bool) -> list[str]:
    """Returns where each goes, as cp would have it. With `numbered`, a name that is taken gets a number."""
    if numbered or destination.endswith("/"):
        os.makedirs(destination, exist_ok=True)
    is_folder = os.path.isdir(destination)
    if not is_folder and (names[1:] or not os.path.isdir(os.path.dirname(destination))):
        raise EntryError(f"There is no folder {destination if names[1:] else os.path.dirname(destination)}.")
    found: list[str] = []
    for name in names:
        wanted = os.path.normpath(os.path.join(destination, name) if is_folder else destination)
        choices = _with_numbers(wanted) if numbered else [wanted]
        if not (free := next((each for each in choices if not os.path.lexists(each) and each not in found), None)):
            raise EntryError(f"{wanted} exists already, and pibox replaces nothing. Delete it, or name another place.")
        found.append(free)
    return found


def _with_numbers(path: str) -> Iterator[str]:
    stem, ending = os.path.splitext(path)
    stem, ending = (stem[:-4], f".tar{ending}") if stem.endswith(".tar") else (stem, ending)
    return (f"{stem}-{number}{ending}" if number > 1 else path for number in count(1))


def receive(source: IO[bytes], targets: Sequence[str]) -> None:
    """The targets are in one folder, and appear only once all of them have arrived."""
    try:
        draft = tempfile.mkdtemp(prefix=".pibox-cp-", dir=os.path.dirname(targets[0]))
    except OSError as error:
        raise EntryError(f"{os.path.dirname(targets[0])} cannot be written: {error.strerror}.") from None
    try:
        folders: set[tuple[str, ...]] = {()}
        while (line := source.readline(LINE_LIMIT)) != b"\n":
            _create(json.loads(line), source, draft, folders)
        if set(os.listdir(draft)) != set(map(str, range(len(targets)))):
            raise EntryError(BROKEN)
        if taken := next(filter(os.path.lexists, targets), None):
            raise EntryError(f"{taken} was created during the copy, so nothing was copied.")
        for number, target in enumerate(targets):
            os.rename(f"{draft}/{number}", target)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise EntryError(BROKEN) from None
    finally:
        shutil.rmtree(draft)


def _create(entry: dict[str, Any], source: IO[bytes], draft: str, folders: set[tuple[str, ...]]) -> None:
    """An entry must be new, and in a folder that this copy has made. So none can lead through a link."""
    *parents, name = parts = tuple(entry["parts"])
    if tuple(parents) not in folders or name in ("", ".", "..") or "/" in name or ("link" in entry and not parents):
        raise EntryError(BROKEN)
    path, mode = os.path.join(draft, *parts), entry["mode"] & 0o777
    if "link" in entry:
        os.symlink(entry["link"], path)
    elif "size" in entry:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            _copy(source, file, entry["size"], BROKEN)
        os.utime(path, (entry["time"], entry["time"]))
    else:
        os.mkdir(path, mode | 0o700)
        folders.add(parts)


def _in_box(folder: str, path: str) -> str:
    return os.path.join(folder, os.path.expanduser(path))


def _give(folder: str, *paths: str) -> None:
    send([_in_box(folder, path) for path in paths], sys.stdout.buffer)


def _take() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    destination = _in_box(request["folder"], request["destination"])
    targets = places(request["names"], destination, numbered=request["numbered"])
    receive(sys.stdin.buffer, targets)
    sys.stdout.write(json.dumps(targets) + "\n")


COMMANDS = {"give": _give, "take": _take}
