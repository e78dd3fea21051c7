"""Carries out a plan, in an order that any kill leaves recoverable."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from . import settings_file, writing
from .observe import Observation
from .plan import Plan
from .record import Record, Stored


def apply(plan: Plan, seen: Observation, lock: Callable[[], AbstractContextManager[None]]) -> bool:
    """False, with nothing changed, where pi wrote settings.json after it was observed."""
    path, on_disk = seen.places.settings, seen.record_bytes

    def store(record: Record, pending: Record | None = None) -> None:
        nonlocal on_disk
        content = Stored(record, pending).encode()
        if on_disk is not None and content != on_disk:
            writing.replace(seen.places.record, content)
            on_disk = content

    if plan.settings is not None:
        if on_disk:
            store(seen.record)  # settles an interrupted run, whose outcome hangs on the draft that goes next
        writing.write_draft(path, plan.settings)
        store(seen.record, pending=plan.record)
        with lock():
            if settings_file.read(path) != seen.settings:
                return False
            writing.commit_draft(path)
    store(plan.record)
    writing.discard_draft(path)
    return True
