"""Gives a new container the caches that the build warmed, which are most of pi's start-up time."""

from __future__ import annotations

import os
import sys

BAKED = "/var/cache/pibox"


def copy_in() -> None:
    """jiti's is copied, because jiti ignores a folder that it cannot write and dies on files of another owner.

    Node's has thousands of files, and is linked: Node adds to it by renaming, whoever owns them.
    """
    temporary = os.environ.get("TMPDIR") or "/tmp"
    try:
        _copy(f"{BAKED}/jiti", f"{temporary}/jiti")
        for name in _names(f"{BAKED}/node-compile-cache"):
            for_this_user = f"{name.rpartition('-')[0]}-{os.getuid()}"  # Node's folder name ends in the uid
            _link(f"{BAKED}/node-compile-cache/{name}", f"{temporary}/node-compile-cache/{for_this_user}")
    except OSError as error:
        sys.stderr.write(f"pibox: pi's first start will be slow, as its cache could not be copied: {error}\n")


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _link(source: str, destination: str) -> None:
    if not os.path.lexists(destination):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        os.symlink(source, destination)


def _copy(source: str, destination: str) -> None:
    if os.path.exists(destination):
        return
    draft = f"{destination}.partial"
    os.makedirs(draft, exist_ok=True)
    for name in _names(source):
        with open(f"{source}/{name}", "rb", buffering=0) as old, open(f"{draft}/{name}", "wb") as new:
            new.write(old.read())
    os.rename(draft, destination)
