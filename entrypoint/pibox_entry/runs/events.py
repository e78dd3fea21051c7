"""Reads the events of pi: what the agent has spent, what it answered, and lines for the log."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

TOKENS = {"input": "input", "output": "output", "cacheRead": "cache_read", "cacheWrite": "cache_write"}
ANSWER_LIMIT = 64 * 2**10
LINE_WIDTH = 300


class Tally:
    def __init__(self) -> None:
        self.tokens, self.cost = dict.fromkeys(TOKENS.values(), 0), 0.0

    def add(self, holder: dict[str, Any]) -> None:
        usage = table_of(holder.get("usage"))
        for theirs, ours in TOKENS.items():
            self.tokens[ours] += int(number_of(usage.get(theirs)))
        self.cost += number_of(table_of(usage.get("cost")).get("total"))


class Events:
    """It keeps two tallies, of which the higher counts. One is what pi reports, with what its tools say that they have
    spent. The other has each reply that any pi has got, which vendor/spending.mjs writes down."""

    def __init__(self, counted_elsewhere: Sequence[str] = ()) -> None:
        """`unpriced` becomes a model that answered at no cost, unless its provider is counted elsewhere."""
        self._counted_elsewhere, self.unpriced = counted_elsewhere, ""
        self._reported, self._replies, self._unfinished_line = Tally(), Tally(), b""
        self.answer, self.error = "", ""
        self.wants_more = True  # whether pi is about to spend again

    @property
    def tokens(self) -> dict[str, int]:
        return max(self._reported.tokens, self._replies.tokens, key=lambda tokens: sum(tokens.values())).copy()

    @property
    def cost(self) -> float:
        return max(self._reported.cost, self._replies.cost)

    def take_replies(self, written: bytes) -> bool:
        """Takes what has been added to the file of replies. Returns whether there was one."""
        *lines, self._unfinished_line = (self._unfinished_line[-ANSWER_LIMIT:] + written).split(b"\n")
        for line in lines:
            with suppress(ValueError, RecursionError):
                reply = table_of(json.loads(line))
                self._replies.add(reply)
                self._note_if_unpriced(reply)
        return bool(lines)

    def take(self, event: dict[str, Any]) -> str | None:
        """Returns a line for the log, if the event is worth one."""
        kind, message = event.get("type"), table_of(event.get("message"))
        if kind in ("turn_start", "compaction_start"):
            self.wants_more = True
        elif kind == "compaction_end":
            self._reported.add(table_of(event.get("result")))
        elif kind == "message_end":
            self._reported.add(message)  # a tool that asks a model, as a subagent does, may report that too
            return self._reply(message) if message.get("role") == "assistant" else None
        elif kind == "tool_execution_start":
            given = table_of(event.get("args"))
            return _one_line(
                f"{event.get('toolName')}: {given.get('command') or given.get('path') or json.dumps(given)}"
            )
        elif kind == "tool_execution_end" and event.get("isError"):
            return _one_line(f"  failed: {_text_of(table_of(event.get('result')))}")
        elif kind == "auto_retry_start":
            return _one_line(f"Trying again after: {event.get('errorMessage')}")
        return None

    def _reply(self, message: dict[str, Any]) -> str | None:
        text, ending = _text_of(message)[:ANSWER_LIMIT], message.get("stopReason")
        self._note_if_unpriced(message)
        self.answer, self.wants_more = text or self.answer, ending != "stop"
        self.error = str(message.get("errorMessage") or ending)[:2000] if ending in ("error", "aborted") else ""
        return text or (f"The model failed: {self.error}" if self.error else None)

    def _note_if_unpriced(self, reply: dict[str, Any]) -> None:
        usage, provider = table_of(reply.get("usage")), reply.get("provider")
        is_free = number_of(usage.get("output")) and not number_of(table_of(usage.get("cost")).get("total"))
        if is_free and provider not in self._counted_elsewhere:
            self.unpriced = f"{provider}/{reply.get('model')}"[:LINE_WIDTH]


def table_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def number_of(value: Any) -> float:
    return value if isinstance(value, (int, float)) and 0 < value < 1e15 else 0


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    items = map(table_of, content if isinstance(content, list) else [])
    return "\n".join(str(item.get("text")) for item in items if item.get("type") == "text").strip()


def _one_line(text: str) -> str:
    first = text.strip("\n").partition("\n")[0][:LINE_WIDTH]
    return first if first == text.strip("\n") else f"{first} ..."
