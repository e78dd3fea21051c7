"""ControlMaster settings with short paths, in which no two aliases share a socket."""

from __future__ import annotations

import os
import sys
import zlib

from .parse import quote

PATH_LIMIT = 86 if sys.platform == "darwin" else 90  # of a socket's address, less the suffix that ssh adds at first
HASH = 40  # %C: the local host, the server, its port and the user, but not the key or the alias


def room(folder: str) -> int:
    """Returns how many bytes of a socket's path are left for the alias."""
    return PATH_LIMIT - len(os.fsencode(folder)) - len("/-") - HASH


def control_lines(folder: str, aliases: list[str], persist: str) -> list[str]:
    """Returns the ControlMaster settings. A socket's name has the alias if that fits, and else its digest."""
    fits, folder = room(folder), folder.replace("%", "%%")
    lines = []
    for alias in (alias for alias in aliases if len(os.fsencode(alias)) > fits):
        lines += [f"Host {quote(alias)}", f"  ControlPath {quote(f'{folder}/%C-{zlib.crc32(os.fsencode(alias)):08x}')}"]
    return [
        *lines,
        f"Host {'?' * (fits + 1)}*",
        f"  ControlPath {quote(f'{folder}/%C')}",
        "Host *",
        f"  ControlPath {quote(f'{folder}/%C-%n')}",
        "  ControlMaster auto",
        f"  ControlPersist {persist}",
        # After a network is lost, a master still answers `-O check` and every command hangs. Only these end it.
        "  ServerAliveInterval 15",
        "  ServerAliveCountMax 3",
    ]
