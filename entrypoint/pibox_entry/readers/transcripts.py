"""Streams what pi's transcripts say of tools, as lines of JSON.

A line is an array of [kind, key, name, number]. An event has one key in every copy and fork of its transcript.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

LINE_LIMIT = 16 * 2**20
BATCH = 2000
ARRAY_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*\{[^{}]*"type"\s*:\s*"session"')
Event = tuple[str, str, str, int]


def own_roots(workspace: str) -> list[str]:
    agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    named = [f"{agent}/sessions", os.environ.get("PI_CODING_AGENT_SESSION_DIR")]
    for settings in (f"{agent}/settings.json", f"{workspace}/.pi/settings.json"):
        try:
            with open(settings if os.path.isfile(settings) else os.devnull, "rb") as file:
                named.append(json.load(file)["sessionDir"])
        except (OSError, ValueError, LookupError, TypeError):
            pass
    paths = (os.path.join(workspace, os.path.expanduser(each)) for each in named if each and isinstance(each, str))
    return [path for path in paths if os.path.exists(path)]


def files_under(root: str, unreadable: list[OSError]) -> Iterator[str]:
    if os.path.isfile(root):
        yield root
    for parent, folders, names in os.walk(root, onerror=unreadable.append) if os.path.isdir(root) else ():
        folders[:] = [name for name in folders if name not in ("node_modules", ".git")]
        yield from filter(os.path.isfile, (f"{parent}/{name}" for name in names if name.endswith(".jsonl")))


def entries(path: str) -> Iterator[dict[str, Any] | None]:
    """Yields each entry, or None for a line that is incomplete or too long."""
    with open(path, "rb", buffering=2**20) as file:
        while line := file.readline(LINE_LIMIT):
            if len(line) == LINE_LIMIT:
                while line and not line.endswith(b"\n"):
                    line = file.readline(LINE_LIMIT)
                yield None
                continue
            try:
                entry = json.loads(line)
                yield entry if isinstance(entry, dict) else None
            except (ValueError, RecursionError):
                if line.strip():
                    yield None


def is_array(path: str) -> bool:
    """Returns whether a transcript was saved as one JSON array, where pi writes an entry on each line."""
    with open(path, "rb") as file:
        return ARRAY_START.match(file.read(2**16)) is not None


def items(holder: Any, key: str) -> list[dict[str, Any]]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def events(path: str, since: str) -> Iterator[Event]:
    if is_array(path):
        yield "unreadable", path, path, 1
        yield "array", path, path, 1
        return
    session, is_counted = path, False
    on_offer: set[str] | None = None  # None until a system message says, as pi's have since 0.86
    is_told = False
    for number, entry in enumerate(entries(path)):
        if entry is None:
            yield "cut_off", f"{session} {number}", "", 1
            continue
        if number == 0 and entry.get("type") != "session":
            return
        session = str(entry.get("id") or path) if number == 0 else session
        message, time = entry.get("message"), str(entry.get("timestamp"))
        message = message if isinstance(message, dict) else {}
        role, key = message.get("role"), f"{time} {entry.get('id')}"
        if role == "system":
            added, removed = ({str(t.get("name")) for t in items(message, k)} for k in ("toolsAdded", "toolsRemoved"))
            on_offer, is_told = ((on_offer or set()) - removed) | added, False
        if time < since:
            continue
        if not is_counted:
            is_counted = True
            yield "transcript", session, "", 1
        if role == "assistant":
            if not is_told:
                is_told = True
                yield ("turn", "old", "old", 1) if on_offer is None else ("turn", "new", "new", 1)
                yield from (("offer", name, name, 1) for name in on_offer or ())
            for index, item in enumerate(items(message, "content")):
                if item.get("type") == "toolCall":
                    yield "call", f"{key} {index}", str(item.get("name")), 1
        elif role == "toolResult":
            yield from _result(message, f"{key} {message.get('toolCallId')}")
        elif entry.get("type") == "compaction":
            yield "compaction", key, "", 1
            for kind in ("observations", "reflections"):
                carried = entry["details"].get(kind) if isinstance(entry.get("details"), dict) else None
                if carried and isinstance(carried, list):
                    yield kind, key, "", len(carried)


def _result(message: dict[str, Any], key: str) -> Iterator[Event]:
    """A call that succeeded shows that the tool was on offer. One that failed may have been to no tool at all."""
    name = str(message.get("toolName"))
    yield ("error", key, name, 1) if message.get("isError") else ("offer", name, name, 1)
    for index, call in enumerate(items(message.get("nestedCalls"), "calls")):
        name = str(call.get("name"))
        yield "call", f"{key} {index}", name, 1
        if call.get("status") in ("ok", "error"):
            yield ("error", f"{key} {index}", name, 1) if call["status"] == "error" else ("offer", name, name, 1)


def as_line(batch: Iterable[Event]) -> bytes:
    return json.dumps(list(batch), ensure_ascii=False).encode("utf-8", "replace") + b"\n"


def read(since: str, workspace: str, *roots: str) -> None:
    """`since` is a time as pi writes it, or empty. Without a root it reads where this user's pi keeps its sessions."""
    unreadable: list[OSError] = []
    batch: set[Event] = set()
    for path in (path for root in roots or own_roots(workspace) for path in files_under(root, unreadable)):
        for event in _events_or_failure(path, since):
            batch.add(event)
            if len(batch) >= BATCH:
                sys.stdout.buffer.write(as_line(batch))
                batch.clear()
    batch.update(("unreadable", str(error.filename), str(error.filename), 1) for error in unreadable)
    sys.stdout.buffer.write(as_line(batch))


def _events_or_failure(path: str, since: str) -> Iterator[Event]:
    try:
        yield from events(path, since)
    except OSError:
        yield "unreadable", path, path, 1


COMMANDS = {"read": read}
