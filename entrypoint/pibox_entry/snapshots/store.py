"""The folder that holds a workspace's checkpoints.

checkpoints.sqlite  the last listing of each folder, the log of changes, and each piece of content once
live/TOKEN          locked by the process that serves a pi, and touched while one of its tools runs
spare               deleted when the disk is full, so that an undo can still be recorded
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import sqlite3
import stat
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from ..flock import try_lock
from ..protocol import EntryError

FORMAT = 2
DATABASE = "checkpoints.sqlite"
DAY, KEPT_DAYS = 86400, 30
PIECE = 2**18
SPARE = 2 * 2**20
BATCH = 64 * 2**20  # of content in one transaction
SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE areas (id INTEGER PRIMARY KEY, folder, part, home, roots, left_out, UNIQUE (folder, part, home));
CREATE TABLE listings (area, folder, signature, tracked, entries, UNIQUE (area, folder));
CREATE INDEX signatures ON listings (area, folder, signature, tracked);
CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, area, path, old, new, step, mark, undone_by);
CREATE INDEX changes_of_a_step ON changes (step);
CREATE TABLE steps (id PRIMARY KEY, session, folder, reason, time, since, text, parts);
CREATE TABLE live (token PRIMARY KEY, folder, session, step, mark, tool_began);
CREATE TABLE plans (area PRIMARY KEY, step, attempt, actions, is_done);
CREATE TABLE pieces (digest PRIMARY KEY, is_packed, data);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# What a path is to git. One with no role is the user's own file.
GIT_FILE = "git"
GIT_HISTORY = "history"  # objects and logs, which an undo brings back and never deletes
GIT_REF, GIT_INDEX = "ref", "index"  # not files: see git.py
LEFT_OUT = "left out"
UNSAVED = "?"


class Version(NamedTuple):
    """What a path held at some time."""

    mode: int  # with the type
    content: str = ""  # the digests of a file's pieces, or UNSAVED and its stamp. For a link or a ref, its target
    size: int = 0
    role: str = ""
    inode: int = 0  # of a file with hard links

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_unsaved(self) -> bool:
        return self.is_file and self.content.startswith(UNSAVED)


def same(one: Version | None, other: Version | None) -> bool:
    return (one and one[:2]) == (other and other[:2])


def version_of(fields: Sequence[Any] | None) -> Version | None:
    return Version(*fields) if fields else None


class Entry(NamedTuple):
    stamp: str  # of a file. It ends with "!" if a second write could have left it as it is
    version: Version


class Change(NamedTuple):
    number: int
    path: str
    old: Version | None
    new: Version | None
    step: str | None  # the prompt or the undo that made it. None is the user
    mark: int | None  # the time of the model's message that called the tool
    undone_by: int | None  # the change that took this one back


class Step(NamedTuple):
    """A session, one of its prompts, or an undo."""

    id: str
    session: str  # of a prompt. Anything else is its own session
    folder: str  # a worktree has steps of its own
    reason: str  # "pi", "prompt" or "undo"
    time: float
    since: int  # the number of the last change before its checkpoint
    text: str  # of a prompt
    parts: str  # those that its checkpoint covers, with spaces between them


class Live(NamedTuple):
    """A pi that is running, or whose end has not been noticed yet."""

    token: str
    folder: str
    session: str
    step: str | None  # while a prompt is at work
    mark: int | None
    tool_began: float | None  # while a tool runs


class Store:
    def __init__(self, folder: str) -> None:
        self.folder, self._uncommitted = folder, 0
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self.lock = os.open(folder, os.O_RDONLY)
        with self._alone():
            os.makedirs(f"{folder}/live", exist_ok=True)
            self.sql = sqlite3.connect(f"{folder}/{DATABASE}", timeout=60)
            (found,) = self.sql.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise EntryError("A newer pibox has taken checkpoints of this workspace. Upgrade pibox.")
            self.sql.executescript(f"{'' if found else SCHEMA} PRAGMA synchronous = NORMAL;")
            self.sql.executescript(f"PRAGMA journal_size_limit = {SPARE}; PRAGMA secure_delete = ON;")

    def close(self) -> None:
        self.sql.close()
        os.close(self.lock)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        try:
            room, spare = self.room(), f"{self.folder}/spare"
            with suppress(OSError):
                if room < SPARE:
                    os.unlink(spare)
                elif room > 4 * SPARE and not os.path.exists(spare):
                    with open(spare, "wb") as file:
                        file.write(os.urandom(SPARE))
            yield
        finally:
            fcntl.flock(self.lock, fcntl.LOCK_UN)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Waits until no other process is using the store. What the block has written counts once it ends well."""
        with self._alone(), self.sql:
            yield

    def room(self) -> int:
        return shutil.disk_usage(self.folder).free - 2 * self._uncommitted

    def commit(self, *, durably: bool = False) -> None:
        """Unless it is durable, a power cut may lose the whole transaction."""
        self.sql.commit()
        if durably:
            self.sql.execute("PRAGMA wal_checkpoint(FULL)").fetchall()
        self._uncommitted = 0

    def save(self, file: BinaryIO, size: int) -> tuple[str, int]:
        """Returns the content's name and its real size. It reads no further than `size`, since a log keeps growing."""
        digests, done = [], 0
        while piece := file.read(min(PIECE, size - done)):
            done += len(piece)
            digests.append(digest := hashlib.sha256(piece).hexdigest()[:40])
            if not self.sql.execute("SELECT 1 FROM pieces WHERE digest = ?", [digest]).fetchone():
                is_packed = len(piece) > 100 and (len(piece) < PIECE or len(zlib.compress(piece[:4096], 1)) < 3900)
                data = zlib.compress(piece, 1) if is_packed else piece
                self.sql.execute("INSERT INTO pieces VALUES (?, ?, ?)", [digest, is_packed, data])
                self._uncommitted += len(data)
                if self._uncommitted > BATCH:
                    self.commit()
        return " ".join(digests), done

    def pieces(self, version: Version) -> Iterator[bytes]:
        for digest in version.content.split():
            found = self.sql.execute("SELECT is_packed, data FROM pieces WHERE digest = ?", [digest]).fetchone()
            try:
                piece = zlib.decompress(found[1]) if found[0] else found[1]
            except (TypeError, zlib.error):
                piece = b""
            if not hashlib.sha256(piece).hexdigest().startswith(digest):
                raise OSError(0, "Its saved content is damaged")
            yield piece

    def content(self, version: Version) -> bytes:
        return b"".join(self.pieces(version))

    def last_change(self) -> int:
        found = self.sql.execute("SELECT seq FROM sqlite_sequence WHERE name = 'changes'").fetchone()
        return int(found[0]) if found else 0

    def add_step(self, step: Step) -> None:
        stored = step._replace(text=step.text.encode("utf-8", "replace").decode())
        fields = [*stored[:2], os.fsencode(step.folder), *stored[3:]]
        self.sql.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)", fields)

    def steps(self, folder: str) -> list[Step]:
        """Returns the newest first."""
        rows = self.sql.execute("SELECT * FROM steps WHERE folder = ? ORDER BY rowid DESC", [os.fsencode(folder)])
        return [Step(*row)._replace(folder=folder) for row in rows]

    def live(self, folder: str) -> list[Live]:
        """Returns the oldest first."""
        rows = self.sql.execute("SELECT * FROM live WHERE folder = ? ORDER BY rowid", [os.fsencode(folder)])
        return [Live(*row)._replace(folder=folder) for row in rows]

    def set_live(self, live: Live) -> None:
        fields = [live.token, os.fsencode(live.folder), *live[2:]]
        self.sql.execute("INSERT OR IGNORE INTO live VALUES (?, ?, ?, ?, ?, ?)", fields)
        query = "UPDATE live SET session = ?, step = ?, mark = ?, tool_began = ? WHERE token = ?"
        self.sql.execute(query, [*live[2:], live.token])

    def forget_live(self, token: str) -> None:
        self.sql.execute("DELETE FROM live WHERE token = ?", [token])
        with suppress(FileNotFoundError):
            os.unlink(self.live_file(token))

    def live_file(self, token: str) -> str:
        return f"{self.folder}/live/{token}"

    def time_of_death(self, token: str) -> float | None:
        """Returns None for a pi that is still being served."""
        with suppress(FileNotFoundError), open(self.live_file(token), "rb") as file:
            return os.fstat(file.fileno()).st_mtime if try_lock(file.fileno(), fcntl.LOCK_SH) else None
        return 0

    def expire(self, now: float) -> None:
        """Deletes each session whose last prompt is old, unless it is still open. Nothing else deletes anything."""
        tokens = self.sql.execute("SELECT token, session FROM live").fetchall()
        still_open = {session for token, session in tokens if self.time_of_death(token) is None}
        query = "SELECT session FROM steps GROUP BY session HAVING max(time) < ?"
        old = {session for (session,) in self.sql.execute(query, [now - KEPT_DAYS * DAY])} - still_open
        self.sql.executemany("DELETE FROM steps WHERE session = ?", [[session] for session in old])
        self.sql.execute("DELETE FROM areas WHERE folder NOT IN (SELECT folder FROM steps)")
        for table in ("listings", "changes", "plans"):
            self.sql.execute(f"DELETE FROM {table} WHERE area NOT IN (SELECT id FROM areas)")
        firsts = "SELECT min(since), areas.id FROM steps JOIN areas USING (folder) GROUP BY areas.id"
        self.sql.executemany("DELETE FROM changes WHERE number <= ? AND area = ?", self.sql.execute(firsts).fetchall())
        needed = {digest for version in self._all_versions() if version.is_file for digest in version.content.split()}
        spare = [row for row in self.sql.execute("SELECT digest FROM pieces") if row[0] not in needed]
        for start in range(0, len(spare), BATCH // PIECE):
            self.sql.executemany("DELETE FROM pieces WHERE digest = ?", spare[start : start + BATCH // PIECE])
            self.commit()
        self.sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def _all_versions(self) -> Iterator[Version]:
        for (entries,) in self.sql.execute("SELECT entries FROM listings"):
            yield from (Version(*fields) for _, fields in json.loads(entries).values())
        for row in self.sql.execute("SELECT old, new FROM changes"):
            yield from filter(None, (version_of(json.loads(each)) for each in row))
        for (actions,) in self.sql.execute("SELECT actions FROM plans"):
            yield from filter(None, (version_of(action[2]) for action in json.loads(actions)))


def is_time_to_expire(folder: str) -> bool:
    """Says yes once a day."""
    mark = f"{folder}/expired"
    if os.path.exists(mark) and abs(time.time() - os.stat(mark).st_mtime) < DAY:
        return False
    with open(mark, "w"):
        return True


class Area:
    """The listings and the log of one part: a workspace, or pi's folder as that workspace's sessions have seen it."""

    def __init__(self, store: Store, folder: str, part: str, home: str) -> None:
        self.store, self.part, self._sql = store, part, store.sql
        key = [os.fsencode(folder), part, os.fsencode(home)]
        query = "SELECT id, roots, left_out FROM areas WHERE (folder, part, home) = (?, ?, ?)"
        if not (found := self._sql.execute(query, key).fetchone()):
            found = self._sql.execute("INSERT INTO areas VALUES (NULL, ?, ?, ?, '[]', '[]')", key).lastrowid, "[]", "[]"
        self.id: int = found[0]
        self.roots: list[str] = json.loads(found[1])
        self.left_out: list[str] = json.loads(found[2])  # the folders that can be built again, at the last start of pi
        self._listings: dict[str, dict[str, Entry]] = {}

    def describe(self, roots: list[str], left_out: list[str]) -> None:
        if (roots, left_out) != (self.roots, self.left_out):
            self.roots, self.left_out = roots, left_out
            fields = [json.dumps(roots), json.dumps(left_out), self.id]
            self._sql.execute("UPDATE areas SET roots = ?, left_out = ? WHERE id = ?", fields)

    def signatures(self) -> dict[str, tuple[str, str]]:
        """Returns the signature of each listing. An index also has its tracked folders, with a NUL between them."""
        rows = self._sql.execute("SELECT folder, signature, tracked FROM listings WHERE area = ?", [self.id])
        return {os.fsdecode(folder): (signature, os.fsdecode(tracked)) for folder, signature, tracked in rows}

    def listing(self, folder: str, *, remember: bool = True) -> dict[str, Entry]:
        if folder in self._listings:
            return self._listings[folder]
        query = "SELECT entries FROM listings WHERE (area, folder) = (?, ?)"
        found = self._sql.execute(query, [self.id, os.fsencode(folder)]).fetchone()
        stored = json.loads(found[0]) if found else {}
        entries = {name: Entry(stamp, Version(*fields)) for name, (stamp, fields) in stored.items()}
        if remember:
            self._listings[folder] = entries
        return entries

    def entry(self, path: str) -> Entry | None:
        if path in self.roots:
            return self.listing("").get(path)
        git_folder, is_virtual, rest = path.partition("//")
        if not is_virtual:
            return self.listing(os.path.dirname(path)).get(os.path.basename(path))
        kind, _, name = rest.partition("/")
        return self.listing(f"{git_folder}//{kind}").get(name)

    def version(self, path: str) -> Version | None:
        found = self.entry(path)
        return found.version if found and found.version.role != LEFT_OUT else None

    def entries(self) -> Iterator[tuple[str, Entry]]:
        for folder in self.signatures():
            listing = self.listing(folder, remember=False)
            yield from ((f"{folder}/{name}" if folder else name, each) for name, each in listing.items())

    def put_listing(self, folder: str, signature: str, entries: dict[str, Entry], tracked: Sequence[str] = ()) -> None:
        self._listings.pop(folder, None)
        fields = [self.id, os.fsencode(folder), signature, os.fsencode("\0".join(tracked)), json.dumps(entries)]
        self._sql.execute("INSERT OR REPLACE INTO listings VALUES (?, ?, ?, ?, ?)", fields)

    def drop_listing(self, folder: str) -> None:
        self._listings.pop(folder, None)
        self._sql.execute("DELETE FROM listings WHERE (area, folder) = (?, ?)", [self.id, os.fsencode(folder)])

    def log(self, change: Change, undoes: Iterable[int] = ()) -> None:
        fields = [self.id, os.fsencode(change.path), json.dumps(change.old), json.dumps(change.new), *change[4:]]
        number = self._sql.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", fields).lastrowid
        self._sql.executemany("UPDATE changes SET undone_by = ? WHERE number = ?", [[number, each] for each in undoes])

    def saved_late(self, versions: dict[tuple[str, Version], Version]) -> None:
        """Gives the last change of each of these paths the content that has only now been saved."""
        query = "SELECT number, path, new FROM changes WHERE area = ? AND new LIKE '%\"?%'"
        for number, path, new in self._sql.execute(query, [self.id]).fetchall() if versions else ():
            if saved := versions.get((os.fsdecode(path), Version(*json.loads(new)))):
                self._sql.execute("UPDATE changes SET new = ? WHERE number = ?", [json.dumps(saved), number])

    def changes_since(self, number: int) -> list[Change]:
        return self._changes("number > ?", number)

    def changes_of(self, step: str) -> list[Change]:
        return self._changes("step = ?", step)

    def _changes(self, condition: str, value: object) -> list[Change]:
        query = f"SELECT * FROM changes WHERE area = ? AND {condition} ORDER BY number"
        return [
            Change(number, os.fsdecode(path), version_of(json.loads(old)), version_of(json.loads(new)), *rest)
            for number, _, path, old, new, *rest in self._sql.execute(query, [self.id, value])
        ]

    def steps_with(self, marks: Sequence[int]) -> set[str]:
        rows = self._sql.execute("SELECT DISTINCT step, mark FROM changes WHERE area = ? AND mark", [self.id])
        return {step for step, mark in rows if mark in marks}

    def last_change_by_step(self) -> list[tuple[str, int]]:
        """Returns the oldest first."""
        query = (
            "SELECT step, max(number) AS last FROM changes WHERE area = ? AND step NOT NULL GROUP BY step ORDER BY last"
        )
        return self._sql.execute(query, [self.id]).fetchall()

    def has_unfinished_plan(self) -> bool:
        return bool(self._sql.execute("SELECT 1 FROM plans WHERE area = ? AND NOT is_done", [self.id]).fetchone())

    def stored_plan(self) -> StoredPlan | None:
        """Returns the last undo."""
        if not (found := self._sql.execute("SELECT * FROM plans WHERE area = ?", [self.id]).fetchone()):
            return None
        _, step, attempt, stored, is_done = found
        actions = [Action(path, version_of(now), version_of(to), *rest) for path, now, to, *rest in json.loads(stored)]
        return StoredPlan(step, attempt, actions, bool(is_done))

    def store_plan(self, plan: StoredPlan) -> None:
        fields = [self.id, plan.step, plan.attempt, json.dumps(plan.actions), plan.is_done]
        self._sql.execute("INSERT OR REPLACE INTO plans VALUES (?, ?, ?, ?, ?)", fields)


class Action(NamedTuple):
    """What an undo does to one path."""

    path: str
    now: Version | None
    wanted: Version | None
    by: str = "agent"  # or "you", or "both"
    undoes: Sequence[int] = ()  # the numbers of changes
    head: str | None = None  # for an entry of the index: the commit that must be checked out by then


class StoredPlan(NamedTuple):
    step: str
    attempt: str  # by which the host tells this undo from an earlier one
    actions: list[Action]
    is_done: bool = False
