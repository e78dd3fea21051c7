"""Carries out one phase of a run: pi and a commit of what it has left, or the checks. It needs no pibox outside."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from typing import IO, Any

from ..converge import converge
from ..manifest import IMAGE_MANIFEST, read_manifest
from ..places import Places
from ..protocol import EntryError
from ..surroundings import sealed_providers
from . import clone, course, leftovers, work
from .conversation import Conversation
from .events import Events
from .folder import RunFolder

OUTPUT_KEPT = 4000
EXIT_TIME = 2  # for its extensions. After them, pi may hang in a DNS lookup for its list of models


class Runner:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.task, self.events = run, run.task, Events([*sealed_providers(), "openrouter"])
        self.began, self.older = time.monotonic(), leftovers.living()
        self.deadline = self.began + self.task.timeout - self.task.record["seconds"]
        self.progress: dict[str, Any] = {"checks": []}
        self._saving = threading.Lock()

    def carry_out(self) -> None:
        state, reason = self._checks() if self.task.record["phase"] == course.CHECKS else self._work(os.getcwd())
        self._save(state=state, reason=reason)

    def _save(self, **facts: Any) -> None:
        with self._saving, suppress(OSError):
            spent = {"tokens": self.events.tokens, "cost": self.events.cost, "seconds": time.monotonic() - self.began}
            self.progress.update(facts, **spent, answer=self.events.answer)
            self.run.set_progress(self.progress)

    def _work(self, folder: str) -> tuple[str, str]:
        try:
            clone.get_ready(folder, self.run)
        except (EntryError, OSError) as error:
            return "failed", f"git does not work in the clone, so the agent was not started. {error}"
        if self.task.reset:
            converge(read_manifest(IMAGE_MANIFEST), Places.of_this_user(), reset=self.task.reset)
        with tempfile.NamedTemporaryFile(prefix="replies-", dir=self.run.path) as replies:
            state, reason = self._agent(replies)
        with suppress(EntryError, OSError):  # pibox tries again when it fetches the work, and then says why
            self._save(work=(done := work.commit_the_rest(folder, self.run, room=self.task.room)))
            if state == "passed" and (unfinished := work.why_unfinished(done)):
                self._save(is_unfinished=True)
                return "failed", unfinished
        return state, reason

    def _agent(self, replies: IO[bytes]) -> tuple[str, str]:
        earlier = ["--session", self.run.transcript] if os.path.exists(self.run.transcript) else []
        command = ["pi", "--mode", "rpc", "--session-dir", self.run.sessions, *earlier, *self.task.pi_arguments]
        pipe, last_error = subprocess.PIPE, []
        env = {**os.environ, "PIBOX_SPENDING": replies.name}
        pi = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
        reader = threading.Thread(target=lambda: last_error.append(self._log_output(pi.stderr)), daemon=True)
        reader.start()
        conversation, prompt, is_over_budget = Conversation(pi, self.run), self._prompt(bool(earlier)), False
        written = b""
        for event in conversation.events(prompt, self.deadline):
            if line := self.events.take(event):
                self.run.log(line)
            has_spent = event.get("type") in ("message_end", "compaction_end")
            # A reply is written before its event comes, which may say that pi has finished. So it waits for one poll.
            if event.get("command") == "get_state":
                has_spent, written = self.events.take_replies(written), replies.read()
            if has_spent:
                self._save()
            if is_over_budget := self._must_stop():
                pi.kill()  # with TERM, it could first send another request
                break
        self.run.close_inbox()
        if conversation.has_ended:
            leftovers.signal_each(leftovers.living() - self.older - {pi.pid}, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                pi.wait(EXIT_TIME)
            pi.kill()
        status = self._wait(pi, reader, time.monotonic() + conversation.has_ended)
        self.events.take_replies(written + replies.read())
        if is_over_budget and (model := self.events.unpriced):
            return "failed", f"pi knows no price for {model}, so --max-cost could not have stopped it."
        if is_over_budget:
            return "over-budget", course.over_budget(self._cost)
        if not conversation.has_ended:
            return "timeout", "The agent was still working when the time was up."
        if conversation.refusal:
            return "failed", f"pi did not take the prompt. {conversation.refusal}"
        if self.events.error:
            return "failed", f"The model failed: {self.events.error}"
        if status and not conversation.has_settled:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            return self._crashed(f"pi {ending}. {''.join(last_error)[-500:]}".strip())
        if self.events.wants_more and not prompt.startswith("/"):  # a command need not ask the model
            return self._crashed("pi ended before the model had finished its answer.")
        return "passed", ""

    def _crashed(self, reason: str) -> tuple[str, str]:
        self._save(has_crashed=True)
        return "failed", reason

    def _prompt(self, has_transcript: bool) -> str:
        later = str(self.task.record["prompt"])
        return later if later and has_transcript else "\n\n".join(filter(None, [self.task.prompt, later]))

    @property
    def _cost(self) -> float:
        return float(self.task.record["cost"] + self.events.cost)

    def _must_stop(self) -> bool:
        limit = self.task.max_cost
        return limit is not None and self.events.wants_more and (self._cost >= limit or bool(self.events.unpriced))

    def _wait(self, process: subprocess.Popen[bytes], reader: threading.Thread, deadline: float) -> int | None:
        """Returns None if the time is up. Nothing that the process has started is left running."""
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(max(0, deadline - time.monotonic()))
        leftovers.end_all_but(self.older)
        reader.join(leftovers.GRACE_TIME)
        return status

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
        reader.start()
        return self._wait(process, reader, self.deadline), "".join(output)
