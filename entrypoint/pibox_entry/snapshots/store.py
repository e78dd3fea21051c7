"""The folder that holds a workspace's snapshots.

restic/           the repository
snapshots/ID      a snapshot's record. It is written last, so a snapshot exists wholly or not at all
listings/ID.PART  what `scan` found. It tells which files are unchanged, without reading them
undoing/KEY       an undo that has begun to change files
undone-KEY        the last such undo, once it is complete
scratch/          emptied by whoever takes the lock
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..actions import Obstacle
from .restic import Restic
from .scan import Entry, Tree

FORMAT = 1
DAY = 86400
KEPT_NEWEST, KEPT_DAILY, KEPT_DAYS = 20, 14, 60
PRUNE_BATCH = 10  # pruning rewrites parts of the repository, so it waits until there is this much to do


class Part(NamedTuple):
    """The workspace, or pi's folder."""

    restic: str  # the id of restic's snapshot. Several of pibox's share one while nothing changes
    roots: list[str]
    refs: dict[str, str]


class Snapshot(NamedTuple):
    id: str
    time: float
    reason: str
    folder: str  # a worktree has snapshots of its own
    parts: dict[str, Part]
    changed: dict[str, int] | None = None  # how many files its pi added, removed and modified, if that is known


class Store:
    """Use it only inside `opened`."""

    def __init__(self, folder: str, restic: Restic) -> None:
        self.folder, self.restic, self.scratch = folder, restic, f"{folder}/scratch"

    def snapshots(self, folder: str | None = None) -> list[Snapshot]:
        """Returns the newest first."""
        found = []
        for name in os.listdir(f"{self.folder}/snapshots"):
            record = self.read(f"snapshots/{name}")
            if record.pop("format") > FORMAT:
                raise Obstacle("A newer pibox has taken snapshots of this workspace. Upgrade pibox.")
            parts = {part: Part(**fields) for part, fields in record.pop("parts").items()}
            found.append(Snapshot(**record, parts=parts))
        return sorted((each for each in found if folder in (None, each.folder)), key=lambda each: -each.time)

    def add(self, snapshot: Snapshot, trees: dict[str, Tree]) -> None:
        for name, tree in trees.items():
            self.write(f"listings/{snapshot.parts[name].restic}.{name}", tree)
        self.save_record(snapshot)

    def save_record(self, snapshot: Snapshot) -> None:
        parts = {name: part._asdict() for name, part in snapshot.parts.items()}
        self.write(f"snapshots/{snapshot.id}", {**snapshot._asdict(), "parts": parts, "format": FORMAT})

    def listing(self, snapshot: Snapshot, part: str) -> Tree:
        entries, left_out, unreadable = self.read(f"listings/{snapshot.parts[part].restic}.{part}")
        return Tree({path: Entry(*fields) for path, fields in entries.items()}, left_out, unreadable)

    def prune(self, now: float, *, batch: int = PRUNE_BATCH) -> None:
        snapshots = self.snapshots()
        if len(due := expired(snapshots, now)) < batch or os.listdir(f"{self.folder}/undoing"):
            return
        for snapshot in due:
            self.remove(f"snapshots/{snapshot.id}")
        wanted = {f"{part.restic}.{name}" for each in self.snapshots() for name, part in each.parts.items()}
        for name in set(os.listdir(f"{self.folder}/listings")) - wanted:
            self.remove(f"listings/{name}")
        self.restic.keep_only({name.partition(".")[0] for name in wanted})

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.folder}/{name}")

    def read(self, name: str) -> Any:
        with open(f"{self.folder}/{name}", "rb") as file:
            try:
                return json.loads(zlib.decompress(file.read()))
            except (zlib.error, ValueError):
                raise Obstacle(f"The file {name} among the snapshots is damaged.") from None

    def write(self, name: str, content: Any) -> None:
        with open(draft := f"{self.scratch}/draft", "wb") as file:
            file.write(zlib.compress(json.dumps(content).encode(), 1))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, f"{self.folder}/{name}")

    def rename(self, name: str, new_name: str) -> None:
        os.replace(f"{self.folder}/{name}", f"{self.folder}/{new_name}")

    def remove(self, name: str) -> None:
        os.unlink(f"{self.folder}/{name}")


def expired(snapshots: list[Snapshot], now: float) -> list[Snapshot]:
    """Takes the newest first. Each folder keeps its newest ones, and the first of each recent day."""
    kept = set()
    for folder in {each.folder for each in snapshots}:
        own = [each for each in snapshots if each.folder == folder and now - each.time < KEPT_DAYS * DAY]
        first_of_day = {each.time // DAY: each for each in own if now - each.time < KEPT_DAILY * DAY}
        kept |= {each.id for each in (*own[:KEPT_NEWEST], *first_of_day.values())}
    return [each for each in snapshots if each.id not in kept]


@contextmanager
def opened(folder: str, program: str) -> Iterator[Store]:
    """Waits until no other command is using the store."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        store = Store(folder, Restic(program, f"{folder}/restic", lock))
        _empty(store.scratch)
        for name in ("snapshots", "listings", "undoing", "scratch"):
            os.makedirs(f"{folder}/{name}", exist_ok=True)
        try:
            yield store
        finally:
            _empty(store.scratch)
    finally:
        os.close(lock)


def _empty(scratch: str) -> None:
    """restic gives each folder that it extracts its old mode, which may forbid deleting in it."""
    for parent, folders, _ in os.walk(scratch):
        for path in (f"{parent}/{name}" for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)
