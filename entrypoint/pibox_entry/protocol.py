"""What the host and this package agree on. Both import this module."""

from __future__ import annotations

# Raise this when a command changes. The host replaces a box, and refuses an image, that has another number.
NUMBER = 1
PROGRAM = "/opt/pibox/bin/entry"  # in an image
CALL = "--call"
REQUEST_LIMIT = 16 * 2**10  # of what a box asks of the desktop
OTHER_PROTOCOL = 127  # the exit status, which is also a shell's for an image that has no such program


class EntryError(Exception):
    """A problem on the target that only the user can fix. With a `code`, the host can choose its advice."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
