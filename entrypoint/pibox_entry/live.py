"""Keeps images that register different things from being live on one volume, whatever has started them."""

from __future__ import annotations

import fcntl
import os
import zlib
from contextlib import suppress

from .flock import one_at_a_time, try_lock
from .manifest import Manifest
from .places import Places
from .protocol import EntryError

PREFIX = "live-"


def claim(places: Places, manifest: Manifest) -> None:
    """Holds a shared lock, named for the manifest, that the container's first process inherits until it ends."""
    own = f"{PREFIX}{zlib.crc32((manifest.home_digest() + os.environ.get('PIBOX_SEAL', '')).encode()):08x}"
    # On a full or read-only volume no image can write, and converge names the cause.
    with suppress(OSError), one_at_a_time(places):
        for name in (name for name in os.listdir(places.ours) if name.startswith(PREFIX) and name != own):
            with open(f"{places.ours}/{name}", "rb") as other:
                if not try_lock(other.fileno(), fcntl.LOCK_EX):
                    raise EntryError(
                        "A container with other packages, defaults or another seal is running on this volume, and "
                        "the two would undo each other's changes. Nothing was changed. Stop the other container first."
                    )
            os.unlink(f"{places.ours}/{name}")
        descriptor = os.open(f"{places.ours}/{own}", os.O_RDONLY | os.O_CREAT, 0o644)
        try_lock(descriptor, fcntl.LOCK_SH)
        os.set_inheritable(descriptor, True)
