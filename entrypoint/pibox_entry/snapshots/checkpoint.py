"""Takes a checkpoint: saves what a scan has found, and logs each change."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..protocol import EntryError
from . import files, git
from .authors import Author, Authors, Window
from .scan import LARGE, Folder, Row, Scan, TooMany, Virtual, is_fresh
from .scope import HOME, WORKSPACE, Scope, is_under, outermost
from .store import GIT_HISTORY, GIT_INDEX, GIT_REF, LEFT_OUT, UNSAVED, Area, Change, Entry, Store, Version, same

SIZE_LIMIT, FILE_LIMIT = 10 * 2**30, 500_000
ROOM_FOR_SMALL, ROOM_FOR_LARGE = 16 * 2**20, 2**30  # what must stay free on the disk
NAMES = {WORKSPACE: "The workspace", HOME: "pi's folder"}
TOO_FULL = "The disk that holds the checkpoints is too full."
ABSENT = Entry("", Version(0, role=LEFT_OUT))
# How much a checkpoint does. Between two tools, a large file that keeps changing is not read again and again.
BETWEEN_TOOLS, BEFORE_A_PROMPT, AT_THE_START = range(3)


class Taken(NamedTuple):
    unsaved: dict[str, str]  # the reason, by path
    unreadable: list[str]
    has_git_config: bool = False  # whether a repository's config has changed
    lacks_small_files: bool = False  # because the disk is full


def area_of(store: Store, scope: Scope, part: str) -> Area:
    return Area(store, scope.folder, part, (scope.volume or scope.agent) if part == HOME else "")


def checkpoint(store: Store, scope: Scope, depth: int, windows: Sequence[Window] = ()) -> dict[str, Taken | EntryError]:
    """Call it with the store locked. A window replaces the one that is on record for the same tools."""
    found, dead = [*windows], []
    for live in store.live(scope.folder):
        if (death := store.time_of_death(live.token)) is not None:
            dead.append(live.token)
        if live.tool_began and live.tool_began not in (each.began for each in windows):
            ended = None if death is None else max(death, live.tool_began)
            found.append(Window(Author(live.step, live.mark), live.tool_began, ended, has_died=bool(ended)))
    parts: dict[str, Taken | EntryError] = {}
    for part in (WORKSPACE, HOME):
        try:
            parts[part] = _Checkpoint(scope, area_of(store, scope, part), depth, found).take()
        except EntryError as error:
            parts[part] = error
    for token in dead:
        store.forget_live(token)
    store.commit()
    return parts


class _Checkpoint:
    def __init__(self, scope: Scope, area: Area, depth: int, windows: Sequence[Window]) -> None:
        self.area, self.store, self.depth = area, area.store, depth
        # Where pi's folder lies is settled when pi starts, so that a link of the agent's adds nothing to it.
        self.roots = outermost([*area.roots, *scope.roots(area.part)]) if depth == AT_THE_START else area.roots
        self.known = area.signatures()
        self.uncovered = {*self.roots} - {*area.roots}  # what is new to the listing, and not new on the disk
        for root in {*area.roots} - {*self.roots}:  # it is now inside another, and is listed anew with that one
            for folder in [each for each in self.known if is_under(each, [root])]:
                area.drop_listing(folder)
                del self.known[folder]
        self.scan = Scan(scope, self.known, file_limit=FILE_LIMIT if depth == AT_THE_START else None)
        self.authors = Authors(scope, area, windows, self.scan.git_folders)
        self.transcripts = [os.path.realpath(f"{scope.agent}/sessions")] if area.part == HOME else []
        self.unsaved: dict[str, str] = {}
        self.saved_late: dict[tuple[str, Version], Version] = {}
        self.has_git_config = self.lacks_small_files = False
        self.room = self.store.room()
        self.too_large: set[str] = set()
        self.removed: list[tuple[str, int]] = []  # folders, each with the time of the change

    def take(self) -> Taken:
        if not self.roots:
            return Taken({}, [])
        self._scan_within_limits()
        for path, folder in sorted(self.scan.changed.items()):
            self._record_folder(path, folder)
        self._record_removed_folders()
        for path, virtual in self.scan.virtual.items():
            self._record_virtual(path, virtual)
        self.area.saved_late(self.saved_late)
        self.area.describe(self.roots, self.scan.rebuildable if self.depth == AT_THE_START else self.area.left_out)
        unreadable = [path for path, why in self.unsaved.items() if why == os.strerror(errno.EACCES)]
        return Taken(
            self.unsaved, sorted([*self.scan.unreadable, *unreadable]), self.has_git_config, self.lacks_small_files
        )

    def _scan_within_limits(self) -> None:
        try:
            self.scan.run(self.roots)
        except TooMany:
            raise self._past_limit(f"has over {FILE_LIMIT:,} files", self.scan.counts) from None
        total = sum(self.scan.sizes.values())
        if total > SIZE_LIMIT and self.depth == AT_THE_START:
            raise self._past_limit(f"is over {SIZE_LIMIT >> 30} GiB", self.scan.sizes)
        for size, path in sorted(self.scan.large):
            if (total := total + size) > SIZE_LIMIT:
                self.too_large.add(path)

    def _past_limit(self, excess: str, weights: Counter[str]) -> EntryError:
        tops: Counter[str] = Counter()
        for path, weight in weights.items():
            root = next(root for root in self.roots if is_under(path, [root]))
            tops["/".join(path.split("/")[: root.count("/") + 2])] += weight
        largest = tops.most_common(1)[0][0]
        return EntryError(f"{NAMES[self.area.part]} {excess}, so it has no checkpoint. Its largest part is {largest}.")

    def _record_folder(self, path: str, folder: Folder) -> None:
        old, new, is_settled = self.area.listing(path, remember=False), {}, True
        for row in folder.rows:
            name, inner = row[0], f"{path}/{row[0]}" if path else row[0]
            role = (git.role_of(inner[len(folder.git_folder) + 1 :]) or "") if folder.git_folder else ""
            entry: Entry | None
            try:
                entry = self._entry(inner, row, role, old.get(name))
            except OSError:  # it has just been deleted or replaced, and the next checkpoint will see that
                entry, is_settled = old.get(name), False
            if entry:
                new[name] = entry
                is_settled &= not (entry.version.is_unsaved or entry.stamp.endswith("!"))
                self._compare(inner, old.get(name), entry, row[4] or self._time_of(inner, folder))
        for name in old.keys() - new.keys():
            self._compare(f"{path}/{name}" if path else name, old[name], None, folder.time)
        signature = folder.signature if is_settled else ""
        if (signature, new) != (self.known.get(path, ("?",))[0], old):
            self.area.put_listing(path, signature, new)

    def _time_of(self, path: str, above: Folder) -> int:
        return self.scan.changed.get(path, above).time

    def _record_virtual(self, path: str, virtual: Virtual) -> None:
        old, new = self.area.listing(path, remember=False), {}
        for name, value in virtual.values.items():
            role = GIT_INDEX if path.endswith(git.INDEX) else GIT_HISTORY if git.is_remote(name) else GIT_REF
            new[name] = Entry("", Version(0, value, 0, role))
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                self._compare(f"{path}/{name}", old.get(name), new.get(name), virtual.time)
        self.area.put_listing(path, virtual.signature, new, virtual.tracked)

    def _compare(self, path: str, before: Entry | None, after: Entry | None, changed: int) -> None:
        old, new = before and before.version, after and after.version
        if any(each and each.role == LEFT_OUT for each in (old, new)):
            if old and new and old.role != new.role:
                self.uncovered.add(path)
            old, new = (None if each and each.role == LEFT_OUT else each for each in (old, new))
        if before and after and old and new and old.is_unsaved and _is_same_file(before, after):
            self.saved_late.update({(path, old): new} if not new.is_unsaved else {})
        elif not same(old, new) and not is_under(path, self.uncovered) and not self._is_pis_own(path, old, new):
            author = self.authors.of(path, old, new, changed)
            self.area.log(Change(0, path, old, new, author.step, author.mark, None), author.undoes)
            self.has_git_config |= bool(new and new.role and path.endswith(("/config", "/config.worktree")))
        if old and old.is_folder and not (new and new.is_folder):
            self.removed.append((path, changed))
        elif old and old.is_folder and path not in self.known and not self.authors.has_opened(path):
            self.uncovered.add(path)  # it has never been readable

    def _record_removed_folders(self) -> None:
        while self.removed:
            path, changed = self.removed.pop()
            for listing in (each for each in (path, path + git.REFS, path + git.INDEX) if each in self.known):
                for name, entry in self.area.listing(listing, remember=False).items():
                    self._compare(f"{listing}/{name}", entry, None, changed)
                self.area.drop_listing(listing)

    def _is_pis_own(self, path: str, old: Version | None, new: Version | None) -> bool:
        """A transcript that is new, or has only grown, is nothing to take back."""
        if not (new and is_under(path, self.transcripts)) or self.authors.is_planned(path):
            return False
        return not old or (old.is_file and new.is_file and has_only_grown(self.store, old, path))

    def _entry(self, path: str, row: Row, role: str, old: Entry | None) -> Entry:
        _, mode, size, inode, ctime, mtime = row
        if not mode:
            return ABSENT
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return Entry("", Version(mode, role=role))
        stamp = f"{inode:x} {ctime:x} {mtime:x}"
        if old and (old.stamp, old.version.role) == (stamp, role) and not old.version.is_unsaved:
            return old
        noted = f"{stamp}!" if is_fresh(ctime, self.scan.now) else stamp
        if stat.S_ISLNK(mode):
            with files.parent_of(path) as (folder, name):
                return Entry(noted, Version(stat.S_IFLNK, os.readlink(name, dir_fd=folder), role=role))
        if old and self._can_wait(path, size, old.version):
            return old._replace(stamp=f"{old.stamp.rstrip('!')}!")
        if (why := self._reason_not_to_save(path, size, old)) is None:
            try:
                self.room -= size
                return saved(self.store, path, role, self.scan.now)
            except PermissionError as error:
                why = error.strerror or ""
        if old and old.stamp.rstrip("!") == stamp and not old.version.is_unsaved:
            return old
        self.unsaved.update({path: why} if why else {})
        self.lacks_small_files |= size <= LARGE and f"{why}." == TOO_FULL
        return Entry(noted, Version(mode, UNSAVED + stamp, size, role))

    def _can_wait(self, path: str, size: int, old: Version) -> bool:
        """A transcript grows with each tool. Saving it once for each prompt is enough."""
        if self.depth != BETWEEN_TOOLS or not (old.is_file and size > old.size and is_under(path, self.transcripts)):
            return False
        return not self.authors.is_planned(path) and (
            not self.authors.has_agent or has_only_grown(self.store, old, path)
        )

    def _reason_not_to_save(self, path: str, size: int, old: Entry | None) -> str | None:
        """An empty reason is nothing to warn of."""
        if path in self.too_large:
            return f"With it, {NAMES[self.area.part].lower()} is over {SIZE_LIMIT >> 30} GiB"
        is_news = not (old or self.authors.has_agent) or self.authors.is_planned(path)
        if size > LARGE and self.depth == BETWEEN_TOOLS and not is_news:
            return ""
        needed = size + (ROOM_FOR_LARGE if size > LARGE else ROOM_FOR_SMALL)
        if self.room < needed:
            self.room = self.store.room()  # much of what was saved may have been there already
        return TOO_FULL.rstrip(".") if self.room < needed else None


def _is_same_file(before: Entry, after: Entry) -> bool:
    return before.stamp.rstrip("!") == after.stamp.rstrip("!")


def saved(store: Store, path: str, role: str, now: int) -> Entry:
    with files.opened(path) as file:
        found = os.fstat(file.fileno())
        content, size = store.save(file, found.st_size)
    stamp = files.stamp_of(found) + ("!" if is_fresh(found.st_ctime_ns, now) else "")
    return Entry(stamp, Version(found.st_mode, content, size, role, found.st_ino if found.st_nlink > 1 else 0))


def has_only_grown(store: Store, old: Version, path: str) -> bool:
    with suppress(OSError), files.opened(path) as file:
        return old.is_unsaved or all(file.read(len(piece)) == piece for piece in store.pieces(old))
    return False


def save_now(area: Area, path: str) -> Version | None:
    """Saves a file that a checkpoint has passed over, if it is unchanged and the limits allow it."""
    old = area.entry(path)
    if not old or old.version.size > min(SIZE_LIMIT, area.store.room() - ROOM_FOR_SMALL):
        return None
    try:
        new = saved(area.store, path, old.version.role, time.time_ns())
    except OSError:
        return None
    if not _is_same_file(old, new):
        return None
    folder, name = os.path.split(path)
    area.put_listing(folder, "", {**area.listing(folder), name: new})
    area.saved_late({(path, old.version): new.version})
    return new.version
