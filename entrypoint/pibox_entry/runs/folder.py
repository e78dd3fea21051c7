"""The folder in which a run keeps its task, its log and its progress. It is a volume, so it outlasts the box."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..flock import try_lock
from . import course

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
    author: list[str]  # a name and an address, for the last commit
    sources: Sequence[Sequence[Any]] = ()  # the fields of each `Source`
    retries: int = 0
    record: course.Record = course.first_state()  # of the phases before this one
    reset: Sequence[str] = ()  # the settings and files whose defaults replace the user's own values
    room: int = 0  # the bytes that a depot can take of the files that the branch lacks

    @property
    def limits(self) -> course.Limits:
        return course.Limits(self.checks, self.retries, self.timeout, self.max_cost)


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.log_file, self.sessions, self.lock_file = (f"{path}/{name}" for name in ("log", "sessions", "running"))
        self.transcript, self._inbox = f"{self.sessions}/0.jsonl", f"{path}/inbox"

    @property
    def task(self) -> Task:
        return Task(**{name: value for name, value in self._read("task.json").items() if name in Task._fields})

    def set_task(self, task: Task) -> None:
        self._write("task.json", task._asdict())

    def baseline(self) -> dict[str, Any]:
        """Says what was in the clone when the agent began."""
        with suppress(OSError, ValueError, TypeError):
            return self._read("baseline.json")
        return {}

    def set_baseline(self, baseline: dict[str, Any]) -> None:
        self._write("baseline.json", baseline)

    def progress(self) -> dict[str, Any]:
        """It has a `state` only once the phase has come to its end."""
        with suppress(OSError, ValueError, TypeError):
            return self._read("progress.json")
        return {}

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._write("progress.json", progress)

    def log(self, text: str) -> None:
        with suppress(OSError), open(self.log_file, "ab") as file:
            if file.tell() < LOG_LIMIT:
                file.write(f"{text.rstrip()}\n".encode("utf-8", "replace")[: LOG_LIMIT - file.tell()])

    def open_inbox(self) -> None:
        os.makedirs(self._inbox, exist_ok=True)

    def leave_message(self, text: str) -> bool:
        """Returns False unless the agent is at work, and will get it."""
        name = f"{time.time_ns()}-{os.getpid()}"
        self._write(name, {"text": text})
        try:
            os.replace(f"{self.path}/{name}", f"{self._inbox}/{name}")
        except FileNotFoundError:
            os.unlink(f"{self.path}/{name}")
            return False
        return True

    def take_messages(self, *, close_if_none: bool = False) -> list[str]:
        """Only an empty folder can be removed, so no message is accepted and then lost."""
        messages = []
        with suppress(OSError):
            if close_if_none:
                os.rmdir(self._inbox)
        with suppress(OSError):
            for name in sorted(os.listdir(self._inbox)):
                with suppress(ValueError, KeyError, TypeError):
                    messages.append(str(self._read(f"inbox/{name}")["text"]))
                os.unlink(f"{self._inbox}/{name}")
        return messages

    def close_inbox(self) -> None:
        shutil.rmtree(self._inbox, ignore_errors=True)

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
