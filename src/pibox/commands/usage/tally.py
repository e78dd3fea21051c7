"""Counts each event once, however many copies and forks hold it."""

import json
import sqlite3
import threading
from collections.abc import Iterable
from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    package: str | None
    calls: int
    errors: int
    offered: bool | None  # None where the transcripts cannot tell


class Tally:
    def __init__(self) -> None:
        self.owners: dict[str, str] = {}  # the package of each tool that should be there
        self._mutex = threading.Lock()
        # A database with no name spills to a temporary file, so memory does not grow with the history.
        self._events = sqlite3.connect("", check_same_thread=False)
        self._events.execute("CREATE TABLE events (kind, key, name, number, PRIMARY KEY (kind, key)) WITHOUT ROWID")

    def take(self, lines: Iterable[bytes]) -> None:
        for line in (line for line in lines if line.endswith(b"\n")):  # a partial line means that its reader failed
            with self._mutex:
                self._events.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", json.loads(line))

    def by_name(self, kind: str) -> dict[str, int]:
        return dict(self._events.execute("SELECT name, sum(number) FROM events WHERE kind = ? GROUP BY name", [kind]))

    def total(self, kind: str) -> int:
        return sum(self.by_name(kind).values())

    def count(self, kind: str) -> int:
        return int(self._events.execute("SELECT count(*) FROM events WHERE kind = ?", [kind]).fetchone()[0])

    def tools(self, guesses: dict[str, str]) -> list[Tool]:
        """Returns the counts for each tool. `guesses` gives the package of a tool that has no known owner."""
        calls, errors, offers = map(self.by_name, ("call", "error", "offer"))
        otherwise = False if set(self.by_name("turn")) == {"new"} else None
        packages = guesses | self.owners
        found = [
            Tool(name, packages.get(name), calls.get(name, 0), errors.get(name, 0), name in offers or otherwise)
            for name in {*calls, *errors, *offers, *self.owners}
        ]
        return sorted(found, key=lambda tool: (-tool.calls, tool.package or "", tool.name))
