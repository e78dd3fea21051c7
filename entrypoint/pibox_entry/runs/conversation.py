"""Drives pi through its RPC mode: sends the prompt and the user's later messages, and notices when pi has finished."""

from __future__ import annotations

import json
import queue
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .events import table_of
from .folder import RunFolder

EVENT_LIMIT = 32 * 2**20
POLL_TIME = 0.2
QUIET_TIME = 1.5  # after a command that asks no model, pi sends no `agent_settled`. Before version 0.80.4 it never does
DIALOGS = ("select", "confirm", "input", "editor")
Event = dict[str, Any]


class Conversation:
    def __init__(self, pi: subprocess.Popen[bytes], run: RunFolder) -> None:
        self._pi, self._run = pi, run
        self._events: queue.Queue[Event | None] = queue.Queue(100)
        self._commands: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._unanswered, self._is_retrying, self._idle_since = 0, False, 0.0
        self.has_ended = False  # before the deadline
        self.has_settled = False
        self.refusal = ""  # of a prompt

    def events(self, prompt: str, deadline: float) -> Iterator[Event]:
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()
        self._run.open_inbox()
        self._say(prompt)
        polled = time.monotonic()
        while not self.has_ended and time.monotonic() < deadline:
            if time.monotonic() > polled + POLL_TIME:
                polled = time.monotonic()
                self._pass_on(self._run.take_messages())
                self._commands.put({"type": "get_state"})
            with suppress(queue.Empty):
                event = self._events.get(timeout=POLL_TIME)
                if event is None:
                    self.has_ended, self.has_settled = True, False
                    return
                yield event
                self._react(event)
        self._commands.put(None)

    def _say(self, message: str) -> None:
        self._unanswered, self.has_settled, self._idle_since = self._unanswered + 1, False, 0
        self._commands.put({"type": "prompt", "message": message, "streamingBehavior": "steer"})

    def _pass_on(self, messages: list[str]) -> None:
        for message in messages:
            self._run.log(f"you: {message}")
            self._say(message)

    def _react(self, event: Event) -> None:
        kind = event.get("type")
        if kind == "extension_ui_request" and event.get("method") in DIALOGS:
            self._run.log(f"Nobody is there to answer an extension, so this was declined: {event.get('title')}")
            self._commands.put({"type": "extension_ui_response", "id": event.get("id"), "cancelled": True})
        elif kind in ("auto_retry_start", "auto_retry_end"):
            self._is_retrying = kind == "auto_retry_start"
        elif kind in ("agent_start", "agent_settled"):
            self.has_settled, self._idle_since = kind == "agent_settled", 0
            self._commands.put({"type": "get_state"})
        elif kind == "response" and event.get("command") == "prompt":
            self._unanswered -= 1
            self.refusal = "" if event.get("success") else str(event.get("error"))[:2000]
        elif kind == "response" and event.get("command") == "get_state":
            self._end_if_idle(table_of(event.get("data")))

    def _end_if_idle(self, state: Event) -> None:
        if self._unanswered or self._is_retrying or state.get("isStreaming") or state.get("isCompacting"):
            self._idle_since = 0
            return
        self._idle_since = self._idle_since or time.monotonic()
        if not (self.has_settled or self.refusal or time.monotonic() > self._idle_since + QUIET_TIME):
            return
        if messages := self._run.take_messages(close_if_none=True):
            self._pass_on(messages)
        else:
            self.has_ended = self.has_settled = True

    def _read(self) -> None:
        """A line that is too long comes in pieces, none of which is JSON."""
        while self._pi.stdout and (line := self._pi.stdout.readline(EVENT_LIMIT)):
            with suppress(ValueError, RecursionError):
                if isinstance(event := json.loads(line), dict) and not self.has_ended:
                    self._events.put(event)
        self._events.put(None)

    def _write(self) -> None:
        """It has a thread of its own, because a pi that hangs reads nothing. pi ends when its input does."""
        assert self._pi.stdin
        with suppress(OSError), self._pi.stdin as stdin:
            while command := self._commands.get():
                stdin.write(json.dumps(command).encode() + b"\n")
                stdin.flush()
