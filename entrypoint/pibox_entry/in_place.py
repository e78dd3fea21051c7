"""Brings what a newer image has into a box that keeps running.

listing   in the box, as the user: what it has
pack      in the newer image: reads that listing, and writes a tar of the rest. The engine unpacks it in the box
adopt     in the box, as the user: puts the new manifest to use
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from . import start, surroundings
from .flock import one_at_a_time
from .manifest import IMAGE_MANIFEST, read_manifest
from .mounts import mount_points
from .places import Places

# These belong to one container, and not to its image.
OWN = {
    *("/home", "/root", "/tmp", "/var/tmp", "/run", "/var/log", "/dev", "/proc", "/sys"),
    f"{start.BAKED}/node-compile-cache",
    *(f"/etc/{name}{copy}" for name in ("passwd", "group", "shadow", "gshadow") for copy in ("", "-")),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab", "/.dockerenv"),
}


def _walk(folder: str, is_closed: Callable[[str, bool], bool]) -> Iterator[tuple[str, str]]:
    """Yields each path with a stamp that differs if its content does. A folder comes before what it holds."""
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_closed(entry.path, is_folder):
                continue
            if is_folder:
                yield entry.path, "folder"
                yield from _walk(entry.path, is_closed)
            elif stat.S_ISLNK((found := entry.stat(follow_symlinks=False)).st_mode):
                yield entry.path, f"link to {os.readlink(entry.path)}"
            elif stat.S_ISREG(found.st_mode):
                yield entry.path, f"{found.st_mode} {found.st_size} {int(found.st_mtime)}"


def listing() -> dict[str, Any]:
    """The engine writes as root. So nothing goes onto a mount, or into a folder where the agent could plant a link."""
    closed = {*OWN, *mount_points()} - {"/"}

    def is_closed(path: str, is_folder: bool) -> bool:
        if is_folder and os.getuid() and os.access(path, os.W_OK):
            closed.add(path)
        return path in closed

    return {"stamps": dict(_walk("/", is_closed)), "closed": list(closed)}


def pack() -> None:
    box = json.load(sys.stdin)
    closed = {*OWN, *box["closed"], *mount_points()} - {"/"}
    paths = [path for path, stamp in _walk("/", lambda path, _: path in closed) if box["stamps"].get(path) != stamp]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT) as tar:
        # The manifest comes last, so that no pi is told of a package that is not whole yet.
        for path in [*(path for path in paths if path != IMAGE_MANIFEST), IMAGE_MANIFEST]:
            tar.add(path, recursive=False)


def adopt(old_home: str) -> None:
    places = Places.of_this_user()
    old, new = map(start.live_name, (old_home, read_manifest(IMAGE_MANIFEST).home_digest()))
    with suppress(FileNotFoundError), one_at_a_time(places):  # another box on the volume may have done it
        os.rename(f"{places.ours}/{old}", f"{places.ours}/{new}")
    surroundings.write_note()
    with suppress(OSError):  # pi then transpiles the new package itself
        baked, own = f"{start.BAKED}/jiti", f"{os.environ.get('TMPDIR') or '/tmp'}/jiti"
        for name in {*os.listdir(baked)} - {*os.listdir(own)}:
            shutil.copyfile(f"{baked}/{name}", f"{own}/{name}.partial")
            os.rename(f"{own}/{name}.partial", f"{own}/{name}")


COMMANDS = {"listing": listing, "pack": pack, "adopt": adopt}
