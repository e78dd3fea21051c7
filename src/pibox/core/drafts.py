"""Temporary files and folders that do not outlast their command, even if it is killed.

The fast path imports this module, so shutil and tempfile are imported only where they are used.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pibox.core import journal

KIND = "draft"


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
