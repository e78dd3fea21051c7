"""Finds what differs between a snapshot and the files that are there now."""

from __future__ import annotations

import filecmp
import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..actions import Obstacle
from .scan import Entry, is_under, scan
from .scope import Scope
from .store import Snapshot, Store


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def name(self) -> str:
        return "added" if not self.old else "removed" if not self.new else "modified"


class Comparison:
    def __init__(
        self, store: Store, scope: Scope, snapshot: Snapshot, part: str, only: Sequence[str] = (), unlock: bool = False
    ) -> None:
        """`only` limits it to these paths. With `unlock`, a path that has been made unreadable is opened up again."""
        self.store, self.scope, self.snapshot, self.part, self.only = store, scope, snapshot, part, set(only)
        self.roots, self.then = snapshot.parts[part].roots, store.listing(snapshot, part)
        self._copies: dict[str, str] = {}
        if linked := [root for root in self.roots if os.path.realpath(up := os.path.dirname(root)) != up]:
            raise Obstacle(f"A folder above {linked[0]} has become a link. Remove that link first.")
        self.left_out = {*self.then.left_out, *self.then.unreadable, *scope.leave_out(part)}
        moved = self._names_that_may_have_moved()
        self.now = scan(
            self.roots,
            self.left_out,
            is_needed=self.then.entries.__contains__,
            also_leave_out=lambda path: os.path.basename(path) in moved and path not in self.then.entries,
            may_unlock=lambda path: unlock and self._is_wanted(path),
        )
        self.changes = self._changes()

    def _names_that_may_have_moved(self) -> set[str]:
        """A hidden or private path goes along when a folder above it is renamed. It must not count as new there."""
        homeless = (path for path in self.scope.left_out if not os.path.isdir(os.path.dirname(path)))
        return {os.path.basename(path) for path in homeless if os.path.dirname(path) in self.then.entries}

    def _is_wanted(self, path: str) -> bool:
        return not self.only or is_under(path, self.only) or any(each.startswith(f"{path}/") for each in self.only)

    @property
    def unreadable(self) -> list[str]:
        return sorted(filter(self._is_wanted, self.now.unreadable))

    def _changes(self) -> list[Change]:
        """Returns each folder before what is in it."""
        unknown = {*self.left_out, *self.now.unreadable}
        changes: list[Change] = []
        suspects: list[Change] = []
        for path in {*self.then.entries, *self.now.entries}:
            old, new = self.then.entries.get(path), self.now.entries.get(path)
            if (old and old == new and (old.stamp or not old.is_file)) or not self._counts(path, old, new, unknown):
                continue
            is_alike = old and new and old.is_file and (old.mode, old.size) == (new.mode, new.size)
            (suspects if is_alike else changes).append(Change(path, old, new))
        self.extract(each.path for each in suspects)
        changes += [each for each in suspects if not self._has_same_content(each.path)]
        return sorted(changes, key=lambda change: change.path.split("/"))

    def _counts(self, path: str, old: Entry | None, new: Entry | None, unknown: set[str]) -> bool:
        if not self._is_wanted(path) or is_under(path, unknown):
            return False
        if old and not (old.is_file or old.is_folder or old.is_link or stat.S_ISFIFO(old.mode)):
            return False  # a socket cannot be brought back
        if self.only and not is_under(path, self.only):  # it is above a wanted path, and must only be a folder
            return bool(old and old.is_folder and not (new and new.is_folder))
        return True

    def _has_same_content(self, path: str) -> bool:
        try:
            return filecmp.cmp(self.old_file(path), path, shallow=False)
        except FileNotFoundError:
            return False

    def extract(self, paths: Iterable[str]) -> None:
        """Makes `old_file` work for these files."""
        if wanted := set(paths) - set(self._copies):
            folder = tempfile.mkdtemp(dir=os.path.realpath(self.store.scratch))  # an earlier one may be read-only now
            self.store.restic.extract(self.snapshot.parts[self.part].restic, wanted, folder)
            self._copies.update({path: folder + path for path in wanted})

    def old_file(self, path: str) -> str:
        copy = self._copies[path]
        if os.path.realpath(copy) != copy or not os.path.isfile(copy):
            raise Obstacle(f"The snapshot {self.snapshot.id} lacks {path}, which changed while it was being taken.")
        return copy
