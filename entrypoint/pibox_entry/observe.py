"""Reads from a volume all that planning needs."""

from __future__ import annotations

import os
from typing import NamedTuple

from . import settings_file
from .places import Places
from .record import NewerRecord, Record, parse_record
from .writing import draft_of


class Observation(NamedTuple):
    places: Places
    settings: bytes
    record: Record
    record_bytes: bytes | None  # None for a record that is not ours to rewrite
    notes: list[str]


def observe(places: Places, settings: bytes) -> Observation:
    unrecorded = "Packages are registered, and nothing is removed."
    if not os.path.exists(places.record):
        return Observation(places, settings, Record.empty(), b"", [])
    with open(places.record, "rb") as file:
        content = file.read()
    try:
        stored = parse_record(content)
    except NewerRecord:
        note = f"{places.record} is from a newer pibox and is left alone. {unrecorded}"
        return Observation(places, settings, Record.empty(), None, [note])
    except (ValueError, RecursionError) as error:
        note = f"{places.record} is unreadable ({error}) and is made anew. {unrecorded}"
        return Observation(places, settings, Record.empty(), content, [note])
    record = stored.pending if stored.pending and _was_replaced(places.settings, settings) else stored.record
    return Observation(places, settings, record, content, [])


def _was_replaced(path: str, content: bytes) -> bool:
    """A pending record is written while the draft exists, and the draft goes when it takes effect."""
    draft = draft_of(path)
    return not os.path.exists(draft) or settings_file.read(draft).rstrip() == content.rstrip()
