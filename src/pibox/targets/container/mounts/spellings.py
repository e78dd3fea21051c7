"""Disks that take several spellings for one name, as a Mac's does.

A mount over a file covers only one spelling, so each spelling gets its own. A mount over a folder covers them all if
the file system tells the box's kernel that they are one folder. That depends on how the engine shares files, so pibox
tries it in the box.
"""

import posixpath
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from pibox.core.errors import StepFailed
from pibox.system.exec import Exec
from pibox.system.machine import Machine
from pibox_entry.guard.names import spellings_of

# Prints a line for each pair of paths. The real spelling is used last, since the mount table shows the last one.
COMPARE = """
while [ $# -gt 0 ]; do
    if [ -w "$2" ]; then access=writable; else access=read-only; fi
    if [ ! -L "$2" ] && [ "$2" -ef "$1" ]; then echo "same $access"; else echo different; fi
    shift 2
done
"""


class Alias(NamedTuple):
    path: str
    spelling: str


def other_spellings(path: str) -> list[str]:
    """Returns the path with one of its names in the other letter case, or in another Unicode form."""
    names, found = path.split("/"), []
    for index, name in enumerate(names):
        others = (name.swapcase(), unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        found += ["/".join([*names[:index], other, *names[index + 1 :]]) for other in others if other != name]
    return found


def look_alike(one: str, other: str) -> bool:
    return unicodedata.normalize("NFC", one).casefold() == unicodedata.normalize("NFC", other).casefold()


def aliases(machine: Machine, folder: str, paths: Sequence[str]) -> list[Alias]:
    """Returns the other spellings under which the disk finds these paths. Only the part below `folder` is varied."""
    candidates = [
        Alias(path, f"{folder}/{other}") for path in paths for other in other_spellings(path.removeprefix(f"{folder}/"))
    ]
    return [alias for alias, verdict in _compare(Exec(machine), candidates) if verdict != "different"]


def of_files(machine: Machine, folder: str, files: Sequence[str]) -> list[str]:
    """Returns the other spellings of each file's own name, if the disk takes them and there are not too many."""
    places = {path: posixpath.split(path) for path in files}
    swapped = {path: posixpath.join(up, name.swapcase()) for path, (up, name) in places.items()}
    candidates = [Alias(f"{folder}/{path}", f"{folder}/{other}") for path, other in swapped.items() if other != path]
    aliased = [
        alias.path.removeprefix(f"{folder}/")
        for alias, verdict in _compare(Exec(machine), candidates)
        if verdict != "different"
    ]
    found = (posixpath.join(places[path][0], each) for path in aliased for each in spellings_of(places[path][1]) or ())
    return [path for path in found if path not in files]


def same_in(container: Exec, candidates: Sequence[Alias]) -> list[Alias]:
    """Returns the spellings that, in the container, lead to the same file as their path."""
    return [alias for alias, verdict in _compare(container, candidates) if verdict != "different"]


def bypassing_mounts(container: Exec, candidates: Sequence[Alias]) -> list[Alias]:
    """Returns the spellings that, in the container, lead around the read-only mount at their path."""
    return [alias for alias, verdict in _compare(container, candidates) if verdict != "same read-only"]


def _compare(place: Exec, candidates: Sequence[Alias]) -> list[tuple[Alias, str]]:
    if not candidates:
        return []
    words = [word for alias in candidates for word in alias]
    done = place.run("/bin/sh", "-c", COMPARE, "sh", *words, timeout=60, check=False)
    if done.status:
        raise StepFailed("os", f"Could not check whether the disk of {candidates[0].path} ignores letter case.")
    return list(zip(candidates, done.stdout.decode().splitlines(), strict=True))
