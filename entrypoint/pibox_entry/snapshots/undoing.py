"""Puts files back as a snapshot has them. It writes through no link, and into no file that exists."""

from __future__ import annotations

import errno
import filecmp
import hashlib
import os
import shutil
import stat
from contextlib import suppress
from typing import Any

from ..actions import Obstacle, describe
from .comparing import Change, Comparison
from .planning import plan
from .scan import Entry, Tree, is_under
from .scope import Scope
from .taking import Found, take

DRAFT = ".pibox-undo-draft"


def marker_of(scope: Scope) -> str:
    return f"undoing/{hashlib.sha256(os.fsencode(scope.folder)).hexdigest()[:16]}"


def receipt_of(scope: Scope) -> str:
    """The marker of the last undo that was completed."""
    return f"undone-{os.path.basename(marker_of(scope))}"


def undo(comparison: Comparison, attempt: str) -> dict[str, Any]:
    """Nothing is changed until the present state is saved, and every old file has been read from the repository."""
    store, scope, part = comparison.store, comparison.scope, comparison.part
    (changes, described), marker = plan(comparison), marker_of(scope)
    answer: dict[str, Any] = {**described, "saved": None, "failures": []}
    if changes:
        comparison.extract(each.path for each in changes if each.old and each.old.is_file)
        sources = {path: comparison.old_file(path) for path, old, _ in changes if old and old.is_file}
        saved, complaints = take(store, scope, "undo", {part: Found(comparison.roots, comparison.now)})
        if complaints:
            raise Obstacle(f"The files could not be saved as they are now. restic says: {complaints[0]}")
        # After a kill, the state to go back to is the one before the first attempt.
        first = store.read(marker)["saved"] if store.has(marker) else saved.id
        wanted = {"snapshot": comparison.snapshot.id, "part": part, "only": [*comparison.only]}
        store.write(marker, {**wanted, "saved": first, "attempt": attempt})
        answer["failures"] = _Writer(comparison.then, changes, sources).run()
    if store.has(marker):
        answer["saved"] = store.read(marker)["saved"]
        store.rename(marker, receipt_of(scope))
    answer["failures"] += [f"{path} cannot be read, so it is left as it is." for path in comparison.unreadable]
    return answer


class _Writer:
    def __init__(self, then: Tree, changes: list[Change], sources: dict[str, str]) -> None:
        self.changes, self.sources = changes, sources
        self.modes: dict[str, int] = {}  # that folders get at the end, since one may forbid writing in it
        self.failed: dict[str, str] = {}
        # For each set of hard links, a file that already has the right content.
        self.linkable = {
            each.shared_inode: path for path, each in then.entries.items() if each.shared_inode and path not in sources
        }

    def run(self) -> list[str]:
        """Returns what could not be done."""
        for path, old, new in reversed(self.changes):
            if new and (not old or old.is_folder != new.is_folder):
                self._attempt(path, new, removing=True)
        for path, old, _ in self.changes:
            if old and not is_under(path, self.failed):
                self._attempt(path, old, removing=False)
        for path in sorted(self.modes, reverse=True):
            if os.path.isdir(path) and os.path.realpath(path) == path:
                try:
                    os.chmod(path, self.modes[path])
                except OSError as error:
                    self.failed[path] = describe(error, path)
        return list(self.failed.values())

    def _attempt(self, path: str, entry: Entry, *, removing: bool) -> None:
        try:
            if removing:
                self._open_parent(path)
                (os.rmdir if entry.is_folder else os.unlink)(path)
                self.modes.pop(path, None)
            else:
                self._create(path, entry)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                self.failed[path] = f"{path} is kept, because it holds files that no snapshot has."
            elif not (removing and error.errno == errno.ENOENT):
                self.failed[path] = describe(error, path)

    def _open_parent(self, path: str) -> None:
        parent = os.path.dirname(path)
        if os.path.realpath(parent) != parent:
            raise OSError(errno.ELOOP, "A folder above it has become a link")
        os.makedirs(parent, exist_ok=True)
        if not os.access(parent, os.W_OK):
            mode = stat.S_IMODE(os.lstat(parent).st_mode)
            os.chmod(parent, mode | 0o700)
            self.modes.setdefault(parent, mode)

    def _create(self, path: str, entry: Entry) -> None:
        if entry.is_folder:
            if not os.path.lexists(path):
                self._open_parent(path)
                os.mkdir(path, 0o700)
            self.modes[path] = stat.S_IMODE(entry.mode)
            return
        self._open_parent(path)
        draft = os.path.join(os.path.dirname(path), DRAFT)
        _discard(draft)
        try:
            self._write(draft, path, entry)
            os.replace(draft, path)
        finally:
            _discard(draft)
        if entry.shared_inode:
            self.linkable.setdefault(entry.shared_inode, path)

    def _write(self, draft: str, path: str, entry: Entry) -> None:
        if entry.is_link:
            os.symlink(entry.target, draft)
        elif not entry.is_file:
            os.mkfifo(draft)
            os.chmod(draft, stat.S_IMODE(entry.mode))
        elif not self._linked(draft, path, entry):
            with open(self.sources[path], "rb") as source, open(draft, "xb", opener=_privately) as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))

    def _linked(self, draft: str, path: str, entry: Entry) -> bool:
        """Makes a hard link, if the file had one and that has the right content."""
        if not (twin := self.linkable.get(entry.shared_inode)) or os.path.realpath(twin) != twin:
            return False
        with suppress(OSError):
            if os.lstat(twin).st_mode == entry.mode and filecmp.cmp(twin, self.sources[path], shallow=False):
                os.link(twin, draft)
                return True
        return False


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _discard(draft: str) -> None:
    if os.path.lexists(draft):
        os.unlink(draft)
