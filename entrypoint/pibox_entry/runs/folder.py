"""The folder in which a run keeps its task, its log and its progress. It is a volume, so it outlasts the box."""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from ..flock import try_lock

IN_A_HELPER = "/pibox-run"  # with the volumes at its `state`, `clone` and `home`
LOG_LIMIT = 16 * 2**20


class Task(NamedTuple):
    branch: str
    base: str  # the commit that it starts from
    prompt: str
    pi_arguments: list[str]
    checks: list[str]
    timeout: float
    max_cost: float | None
    ignored: list[str]  # lines for git's `info/exclude`
    shallow: list[str]  # the commits whose parents the user's repository lacks
    author: list[str]  # a name and an address, for the last commit


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.log_file, self.sessions, self.lock_file = (f"{path}/{name}" for name in ("log", "sessions", "running"))

    @property
    def task(self) -> Task:
        return Task(**self._read("task.json"))

    def set_task(self, task: Task) -> None:
        self._write("task.json", task._asdict())

    def progress(self) -> dict[str, Any]:
        """It has a `state` only once the run has come to its end."""
        with suppress(OSError, ValueError, TypeError):
            return self._read("progress.json")
        return {}

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._write("progress.json", progress)

    def log(self, text: str) -> None:
        with suppress(OSError), open(self.log_file, "ab") as file:
            if file.tell() < LOG_LIMIT:
                file.write(f"{text.rstrip()}\n".encode("utf-8", "replace")[: LOG_LIMIT - file.tell()])

    def is_running(self) -> bool:
        """The runner holds this lock, and the kernel frees it however the runner ends."""
        with suppress(FileNotFoundError), open(self.lock_file, "rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def _read(self, name: str) -> dict[str, Any]:
        with open(f"{self.path}/{name}", "rb") as file:
            return {**json.load(file)}

    def _write(self, name: str, content: dict[str, Any]) -> None:
        with open(draft := f"{self.path}/{name}+", "w") as file:
            json.dump(content, file)
        os.replace(draft, f"{self.path}/{name}")
