"""Atomic writes, limited reads, and temporary files that do not outlast their command, even if it is killed.

The fast path imports this module, so shutil and tempfile are imported only where they are used.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pibox.core import inputs, journal
from pibox.core.errors import BadInput, StepFailed

KIND = "draft"
ONLY_TO_SEARCH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY  # macOS has no O_PATH


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """Yields an unused path in the same folder. Whatever is there at the end of the block is deleted."""
    with _deleted_later(path.absolute().with_name(f".{path.name[:100]}.{os.urandom(4).hex()}")) as draft:
        yield draft


@contextmanager
def scratch_folder(purpose: str, parent: str | None = None) -> Iterator[Path]:
    """Yields a new folder that only the user can open."""
    import tempfile

    with _deleted_later(Path(parent or tempfile.gettempdir(), f"pibox-{purpose}-{os.urandom(6).hex()}")) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def delete_abandoned() -> None:
    journal.remove_empty()
    for path in journal.abandoned(KIND):
        if entry := journal.adopt(path):
            if draft := journal.facts_of(path).get("path"):
                _delete(Path(draft))
            entry.remove()
            entry.release()


@contextmanager
def _deleted_later(path: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        with suppress(OSError):  # a full disk must not stop a backup to another disk
            entry = journal.begin(KIND, {"path": str(path)})
            stack.callback(entry.release)
            stack.callback(entry.remove)
        stack.callback(_delete, path)
        yield path


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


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


def open_real(path: Path) -> int:
    """Opens a file or folder by its real path, for reading. It fails if any part of that has become a link.

    The agent can swap a link in after pibox has checked where a path leads.
    """
    folder = os.open("/", ONLY_TO_SEARCH)
    try:
        for name in path.parts[1:-1]:
            inner = os.open(name, ONLY_TO_SEARCH | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        return os.open(path.name or ".", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENOTDIR):
            raise OSError(error.errno, error.strerror, str(path)) from None
        message = f"While pibox was working, a part of {path} became a link."
        hint = "pibox did not follow it. Look at that link, and run this again."
        raise StepFailed("source-changed", message, hint) from None
    finally:
        os.close(folder)


def read_limited(path: Path, mebibytes: int, code: str, *, is_real: bool = False) -> bytes | None:
    """Returns a file's content, or None if there is no regular file. `code` is the error code if it is too large.

    With `is_real`, the caller has checked where the path leads, and no link is followed.
    """
    if not path.is_file():
        return None
    # It may have become a named pipe since.
    with open(open_real(path) if is_real else os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        content = file.read((mebibytes << 20) + 1) or b""
    if len(content) > mebibytes << 20:
        hint = "Restore the file, or make it smaller."
        raise BadInput(code, f"{path} is over the limit of {mebibytes} MiB.", hint, unchanged=True)
    return content
