"""Replaces a file so that a kill or a full disk leaves the old content or the new, never a part."""

from __future__ import annotations

import errno
import os

DRAFT = ".pibox-draft"
UNDO_DRAFT = ".pibox-undo-draft"


def draft_of(path: str) -> str:
    """Returns a temporary path next to the real file, so that a symlink to the file survives the rename."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name}{DRAFT}")


def write_draft(path: str, content: bytes, mode: int | None = None) -> None:
    """Without a `mode`, the file keeps its own."""
    discard_draft(path)
    if mode is None:
        mode = os.stat(path).st_mode & 0o777 if os.path.exists(path) else 0o644
    try:
        with open(os.open(draft_of(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
    except OSError:
        discard_draft(path)
        raise


def discard_draft(path: str) -> None:
    if os.path.lexists(draft_of(path)):
        os.unlink(draft_of(path))


def commit_draft(path: str) -> None:
    try:
        os.replace(draft_of(path), os.path.realpath(path))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        _overwrite_mounted_file(path)


def _overwrite_mounted_file(path: str) -> None:
    """A single-file mount cannot be renamed over. Room is taken first, and one write covers all of the old text."""
    with open(draft_of(path), "rb") as draft, open(path, "r+b", buffering=0) as file:
        content, size = draft.read(), os.fstat(file.fileno()).st_size
        padding = b" " * max(0, len(content) - size)
        if os.pwrite(file.fileno(), padding, size) < len(padding):
            file.truncate(size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        os.pwrite(file.fileno(), content.ljust(size), 0)
        file.truncate(len(content))
        os.fsync(file.fileno())
    discard_draft(path)


def replace(path: str, content: bytes, mode: int | None = None) -> None:
    write_draft(path, content, mode)
    commit_draft(path)
