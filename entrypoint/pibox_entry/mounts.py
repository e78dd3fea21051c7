"""The kernel's table of mounts."""

from __future__ import annotations

import os


def mount_points(table: bytes | None = None) -> set[str]:
    """Returns the mount points in a mountinfo table, by default this process's."""
    if table is None:
        with open("/proc/self/mountinfo", "rb") as file:
            table = file.read()
    return {os.fsdecode(line.split(b" ")[4].decode("unicode_escape").encode("latin-1")) for line in table.splitlines()}
