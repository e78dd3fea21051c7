"""Atomic writes, and reads with a size limit."""

import os
from pathlib import Path

from pibox.core import inputs
from pibox.core.drafts import draft_beside
from pibox.core.errors import BadInput


def write_atomically(path: Path, content: bytes, mode: int = 0o600, *, despite_umask: bool = False) -> None:
    """Replaces a symlink at `path` and never follows it: the agent can plant one in the workspace."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_beside(path) as draft:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            if despite_umask:
                os.fchmod(file.fileno(), mode)
        draft.replace(path)
    inputs.wrote(path)


def read_limited(path: Path, mebibytes: int, code: str) -> bytes | None:
    """Returns a file's content, or None if there is no regular file. `code` is the error code if it is too large."""
    if not path.is_file():
        return None
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # it may have become a named pipe since
        content = file.read((mebibytes << 20) + 1) or b""
    if len(content) > mebibytes << 20:
        hint = "Restore the file, or make it smaller."
        raise BadInput(code, f"{path} is over the limit of {mebibytes} MiB.", hint, unchanged=True)
    return content
