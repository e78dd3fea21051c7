"""Changes the config, the locks and the approvals together: either every file is written, or none."""

import hashlib
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pibox.core import journal
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import read_limited, write_atomically
from pibox.core.mutex import flock
from pibox.core.operation import Operation
from pibox.project.workspace import Workspace

UNCHANGED = "The config and the lock are unchanged."
SUBJECT = "the config and the lock"
LARGEST = 16  # MiB


class FileChange(NamedTuple):
    path: str
    old_digest: str
    text: str  # the new bytes, as Latin-1, so that JSON can hold them
    mode: int
    is_new_file: bool  # so the umask applies to the mode

    @classmethod
    def of(cls, path: Path, old: bytes | None, new: bytes, mode: int = 0o666) -> "FileChange":
        """`old` is the content that the change was worked out from. `mode` is for a file that does not exist yet."""
        is_new_file = path.is_symlink() or not path.is_file()
        kept_mode = mode if is_new_file else path.stat().st_mode & 0o777
        return cls(str(path), _digest(old), new.decode("latin-1"), kept_mode, is_new_file)

    @property
    def content(self) -> bytes:
        return self.text.encode("latin-1")

    @property
    def state(self) -> str:
        """Whether the file is still `old`, is `new` already, or was changed by something `other` than this."""
        try:
            now = _digest(read_limited(Path(self.path), LARGEST, "config"))
        except BadInput:
            return "other"
        return "new" if now == _digest(self.content) else "old" if now == self.old_digest else "other"

    def write(self) -> None:
        write_atomically(Path(self.path), self.content, self.mode, despite_umask=not self.is_new_file)


@dataclass
class Transaction(Operation[None]):
    """Once the first file has been written, the others follow."""

    kind, subject = "files", SUBJECT

    workspace: str
    changes: list[FileChange]

    def finish_or_roll_back(self) -> str:
        changes = [FileChange(*each) for each in self.changes]
        if changes[0].state == "old":
            return UNCHANGED
        for change in changes[1:]:
            if change.state == "old":
                change.write()
        names = [os.path.basename(each.path) for each in changes if each.state == "new"]
        return f"pibox wrote {', '.join(dict.fromkeys(names))}." if names else ""


def files_mutex(workspace: Workspace) -> AbstractContextManager[None]:
    """Held briefly, while the files are read or written, so that nobody sees half of a change."""
    return flock(workspace.state / "files.lock", SUBJECT)


def recover_abandoned(workspace: Workspace) -> None:
    if journal.abandoned(Transaction.kind):
        with files_mutex(workspace):
            Transaction.recover_abandoned(None, workspace=str(workspace.root))


def require_unchanged(changes: list[FileChange]) -> None:
    for change in changes:
        if change.state == "other":
            message = f"{change.path} changed while pibox was working, so pibox did not overwrite it."
            raise StepFailed("source-changed", message, "Run this again.")


def commit(workspace: Workspace, changes: list[FileChange]) -> None:
    """Writes the files, unless one of them has changed since it was read."""
    if not changes:
        return
    with files_mutex(workspace):
        require_unchanged(changes)
        if pending := [change for change in changes if change.state == "old"]:
            with Transaction(str(workspace.root), pending).running(None):
                pending[0].write()


def _digest(content: bytes | None) -> str:
    return "absent" if content is None else hashlib.sha256(content).hexdigest()
