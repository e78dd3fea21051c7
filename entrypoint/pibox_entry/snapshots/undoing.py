"""Carries out a stored plan. It writes through no link and into no existing file, and skips what has changed."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..guard.plan import UNDO_SIGNAL
from ..report import CAUSES
from . import files, git
from .scope import is_under
from .store import UNSAVED, Action, Area, StoredPlan, Version, same

CHANGED = "It has changed since the undo began."
IN_USE = "A program has it open for writing. End that program, and run the undo again."


class Skipped(Exception):
    """Has the reason."""


class Writer:
    """Use it right after a checkpoint, whose listing says what each path holds."""

    def __init__(self, area: Area, plan: StoredPlan) -> None:
        self.area, self.plan = area, plan
        self.failed: dict[str, str] = {}
        self._modes: dict[str, int] = {}  # that folders get at the end, since one may forbid writing in it
        self._twins: dict[int, tuple[str, Version]] = {}  # for each set of hard links, a file that it can be made from
        self._listings = area.signatures()
        self._gone: set[str] = set()
        self._gone_inodes: set[int] = set()  # adding or removing a hard link changes the stamp of the others

    def run(self) -> dict[str, str]:
        """Returns the reason for each path that it has left alone."""
        due = [each for each in self.plan.actions if "//" not in each.path and self._is_due(each)]
        self._find_twins(due)
        for folder in {os.path.dirname(each.path) for each in self.plan.actions if "//" not in each.path}:
            with suppress(OSError):
                files.remove(f"{folder}/{files.DRAFT}")  # which a kill may have left
        for path, _, wanted, *_ in reversed(due):
            now = self.area.version(path)
            if now and not (wanted and wanted.is_folder == now.is_folder):
                with self._attempt(path):
                    self._remove(path, now)
        for path, _, wanted, *_ in due:
            if wanted and not is_under(path, self.failed):
                with self._attempt(path):
                    self._create(path, wanted)
        self._write_repositories()
        for path in sorted(self._modes, reverse=True):
            with self._attempt(path):
                files.change_mode(path, self._modes[path])
        return self.failed

    def _is_due(self, action: Action) -> bool:
        entry, found = self.area.entry(action.path), self.area.version(action.path)
        now, wanted = action.now, action.wanted
        if found and found.is_folder and wanted and wanted.is_folder:  # a kill may have left it open for writing
            return True
        if same(found, wanted):
            return False
        is_halfway = not found and now and wanted and now.is_folder != wanted.is_folder
        if same(found, now) or is_halfway or (now and entry and now.content == UNSAVED + entry.stamp.rstrip("!")):
            return True
        self.failed[action.path] = CHANGED
        return False

    @contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except Skipped as skipped:
            self.failed[path] = str(skipped)
        except OSError as error:
            cause = CAUSES.get(error.errno or 0) or error.strerror or str(error)
            self.failed[path] = f"{cause[0].upper()}{cause[1:]}."

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        parent = os.path.dirname(path)
        if is_under(parent, self.area.roots) and os.path.isdir(parent) and not os.access(parent, os.W_OK):
            mode = os.lstat(parent).st_mode
            files.change_mode(parent, mode | 0o700)
            self._modes.setdefault(parent, mode)
        with files.parent_of(path, make=path in self.area.roots) as found:
            yield found

    def _require_unchanged(self, path: str, folder: int, name: str) -> None:
        """Call it right before the path is changed."""
        entry = None if path in self._gone else self.area.entry(path)
        try:
            found = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            found = None
        if bool(found) != bool(entry):
            raise Skipped(CHANGED)
        if found and entry and stat.S_ISREG(found.st_mode):
            is_relinked = found.st_ino in self._gone_inodes and entry.stamp.rstrip("!").endswith(
                f" {found.st_mtime_ns:x}"
            )
            if files.stamp_of(found) != entry.stamp.rstrip("!") and not is_relinked:
                raise Skipped(CHANGED)
            if files.is_being_written(folder, name):
                raise Skipped(IN_USE)
            self._gone_inodes.add(found.st_ino)
        _signal_the_guards()

    def _remove(self, path: str, now: Version) -> None:
        with self._parent(path) as (folder, name):
            self._require_unchanged(path, folder, name)
            if not now.is_folder:
                os.unlink(name, dir_fd=folder)
            else:
                if now.role and name == "logs":
                    files.remove(path)  # with the logs that are not listed
                    return
                if path + git.REFS in self._listings:
                    git.remove_refs_and_index(path)
                try:
                    os.rmdir(name, dir_fd=folder)
                except OSError as error:
                    if error.errno != errno.ENOTEMPTY:
                        raise
                    return  # whatever is in it has been named, or is new
        self._gone.add(path)
        self._modes.pop(path, None)

    def _create(self, path: str, wanted: Version) -> None:
        if wanted.is_folder:
            if not os.path.isdir(path) or os.path.islink(path):
                with self._parent(path) as (folder, name):
                    os.mkdir(name, stat.S_IMODE(wanted.mode) | 0o700, dir_fd=folder)
            self._modes[path] = wanted.mode
            return
        with self._parent(path) as (folder, name):
            try:
                self._write_draft(folder, wanted)
                self._require_unchanged(path, folder, name)
                os.replace(files.DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                files.discard(folder, files.DRAFT)
        if wanted.inode:
            self._twins.setdefault(wanted.inode, (path, wanted))

    def _write_draft(self, folder: int, wanted: Version) -> None:
        files.discard(folder, files.DRAFT)
        if wanted.is_link:
            os.symlink(wanted.content, files.DRAFT, dir_fd=folder)
        elif not wanted.is_file:
            umask = os.umask(0)
            try:
                os.mkfifo(files.DRAFT, stat.S_IMODE(wanted.mode), dir_fd=folder)
            finally:
                os.umask(umask)
        elif not self._link(folder, wanted):
            files.write_draft(folder, self.area.store.pieces(wanted), wanted.mode)

    def _find_twins(self, due: list[Action]) -> None:
        inodes, touched = {each.wanted.inode for each in due if each.wanted} - {0}, {each.path for each in due}
        for path, (stamp, version) in self.area.entries() if inodes else ():
            if version.is_file and path not in touched and (inode := int(stamp.partition(" ")[0], 16)) in inodes:
                self._twins[inode] = path, version

    def _link(self, folder: int, wanted: Version) -> bool:
        """Makes a hard link, if the file had one and that has the right content."""
        path, version = self._twins.get(wanted.inode, ("", None))
        if same(version, wanted):
            with suppress(OSError), files.parent_of(path) as (source, name):
                os.link(name, files.DRAFT, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
                self._gone_inodes.add(os.lstat(files.DRAFT, dir_fd=folder).st_ino)
                return True
        return False

    def _write_repositories(self) -> None:
        listings: dict[str, dict[str, Action]] = {}
        for action in (each for each in self.plan.actions if "//" in each.path):
            folder, _, rest = action.path.partition("//")
            kind, _, name = rest.partition("/")
            listings.setdefault(f"{folder}//{kind}", {})[name] = action
        _signal_the_guards()
        for listing in sorted(listings, key=lambda each: (each.endswith(git.INDEX), each)):
            folder, actions = listing.partition("//")[0], listings[listing]
            wanted = {name: each.wanted and each.wanted.content for name, each in actions.items()}
            expected = {name: each.now and each.now.content for name, each in actions.items()}
            with self._attempt(f"{folder}/{listing.partition('//')[2]}"):
                if listing.endswith(git.REFS):
                    self._write_refs(folder, wanted, expected)
                elif folder not in self._gone and _head_of(folder) == next(iter(actions.values())).head:
                    git.write_index(folder, wanted, expected)
        _signal_the_guards()

    def _write_refs(self, folder: str, wanted: dict[str, str | None], expected: dict[str, str | None]) -> None:
        common, own = git.common_of(folder), "" if git.common_of(folder) == folder else f"{os.path.basename(folder)}-"
        tips = {
            name: name.removeprefix(git.STASH) if old and not old.isalnum() else old for name, old in expected.items()
        }
        kept = {
            f"{git.KEPT_TIPS}{self.plan.step}/{own}{name.removeprefix('refs/')}": tip
            for name, tip in tips.items()
            if tip and git.REF_VALUE.fullmatch(tip)
        }
        if kept and common not in self._gone and (left := git.write_refs(common, kept, {})):
            raise Skipped(next(iter(left.values())))
        if folder not in self._gone:
            left = git.write_refs(folder, wanted, expected)
            self.failed.update({f"{folder}{git.REFS}/{name}": reason for name, reason in left.items()})


def _head_of(folder: str) -> str:
    return git.commit_of_head(git.read_refs(folder).get("HEAD"), git.read_refs(git.common_of(folder)))


def _signal_the_guards() -> None:
    """A guard takes a change for the user's if its box was idle. What an undo brings back may be the agent's."""
    with suppress(FileNotFoundError):  # a native install has no guard
        os.utime(UNDO_SIGNAL)
