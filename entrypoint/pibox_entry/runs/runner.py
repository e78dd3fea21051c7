"""Carries out a task: pi, a commit of what it has left, and the checks. It needs no pibox on the outside."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from ..actions import Obstacle
from ..surroundings import sealed_providers
from . import leftovers
from .clone import Clone
from .events import Events
from .folder import RunFolder

EVENT_LIMIT = 32 * 2**20
OUTPUT_KEPT = 4000


class Runner:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.task, self.events = run, run.task, Events([*sealed_providers(), "openrouter"])
        self.began, self.older = time.monotonic(), leftovers.living()
        self.progress: dict[str, Any] = {"checks": []}
        self.is_over_budget = False
        self._saving = threading.Lock()

    def carry_out(self) -> None:
        clone = Clone(os.getcwd(), self.run)
        state, reason = self._agent()
        with suppress(Obstacle, OSError):  # pibox tries again when it fetches the work, and then says why
            self._save(work=clone.commit_the_rest())
        if state == "passed":
            state, reason = self._checks()
        self._save(state=state, reason=reason)

    def _save(self, **facts: Any) -> None:
        with self._saving, suppress(OSError):
            spent = {"tokens": self.events.tokens, "cost": self.events.cost, "seconds": time.monotonic() - self.began}
            self.progress.update(facts, **spent, answer=self.events.answer)
            self.run.set_progress(self.progress)

    def _agent(self) -> tuple[str, str]:
        """The prompt goes in on stdin, so that pi takes none of it for a flag or a file."""
        command = ["pi", "--print", "--mode", "json", "--session-dir", self.run.sessions, *self.task.pi_arguments]
        pipe, last_error = subprocess.PIPE, []
        with tempfile.TemporaryFile() as prompt:
            prompt.write(os.fsencode(self.task.prompt))
            prompt.seek(0)
            pi = subprocess.Popen(command, stdin=prompt, stdout=pipe, stderr=pipe, start_new_session=True)
        readers = [
            threading.Thread(target=self._read_events, args=[pi], daemon=True),
            threading.Thread(target=lambda: last_error.append(self._log_output(pi.stderr)), daemon=True),
        ]
        status = self._wait(pi, readers)
        if self.is_over_budget and (model := self.events.unpriced):
            return "failed", f"pi knows no price for {model}, so --max-cost could not have stopped it."
        if self.is_over_budget:
            return "over-budget", f"It had spent ${self.events.cost:.2f}, which reached its --max-cost."
        if status is None:
            return "timeout", "The agent was still working when the time was up."
        if self.events.error:
            return "failed", f"The model failed: {self.events.error}"
        if status:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            return "failed", f"pi {ending}. {''.join(last_error)[-500:]}".strip()
        if self.events.wants_more and not self.task.prompt.startswith("/"):  # a command need not ask the model
            return "failed", "pi ended before the model had finished its answer."
        return "passed", ""

    def _wait(self, process: subprocess.Popen[bytes], readers: list[threading.Thread]) -> int | None:
        """Returns None if the time is up. Nothing that the process has started is left running."""
        for reader in readers:
            reader.start()
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(max(0, self.began + self.task.timeout - time.monotonic()))
        leftovers.end_all_but(self.older)
        for reader in readers:
            reader.join(leftovers.GRACE_TIME)
        return status

    def _read_events(self, pi: subprocess.Popen[bytes]) -> None:
        for event in _events_in(pi.stdout):
            if line := self.events.take(event):
                self.run.log(line)
            if event.get("type") in ("message_end", "compaction_end"):
                self._save()
            limit = self.task.max_cost
            must_stop = limit is not None and (self.events.cost >= limit or self.events.unpriced)
            if must_stop and self.events.wants_more and not self.is_over_budget:
                self.is_over_budget = True
                pi.kill()  # with TERM, it could first send another request

    def _log_output(self, stream: IO[bytes] | None) -> str:
        """Returns the end of the output."""
        tail = ""
        while stream and (line := stream.readline(OUTPUT_KEPT).decode("utf-8", "replace")):
            self.run.log(f"  {line}")
            tail = (tail + line)[-OUTPUT_KEPT:]
        return tail.strip()

    def _checks(self) -> tuple[str, str]:
        """Every check runs, also after one has failed."""
        failed = []
        for command in self.task.checks:
            status, output = self._check(command)
            result = {"command": command, "passed": status == 0, "status": status, "output": output}
            self._save(checks=[*self.progress["checks"], result])
            if status is None:
                return "timeout", f"The check `{command}` was still running when the time was up."
            if status:
                failed.append(f"The check `{command}` exited with status {status}.")
        return ("failed", " ".join(failed)) if failed else ("passed", "")

    def _check(self, command: str) -> tuple[int | None, str]:
        self.run.log(f"check: {command}")
        output: list[str] = []
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        reader = threading.Thread(target=lambda: output.append(self._log_output(process.stdout)), daemon=True)
        return self._wait(process, [reader]), "".join(output)


def _events_in(stream: IO[bytes] | None) -> Iterator[dict[str, Any]]:
    """A line that is too long comes in pieces, none of which is JSON."""
    while stream and (line := stream.readline(EVENT_LIMIT)):
        with suppress(ValueError, RecursionError):
            if isinstance(event := json.loads(line), dict):
                yield event
