"""Carries out a plan, in an order that is safe to interrupt at any point."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from .. import settings_file, writing
from ..record import Record, Stored
from ..report import describe
from .observe import Observation, Seed, settle
from .plan import Plan
from .plan_files import Action, Link, Remove, Write


def apply(plan: Plan, seen: Observation, lock: Callable[[], AbstractContextManager[None]]) -> bool:
    """Applies the plan. Returns False, with nothing changed, if pi wrote settings.json after it was read."""
    path, on_disk = seen.places.settings, seen.record_bytes

    def store(record: Record, pending: Record | None = None) -> None:
        nonlocal on_disk
        content = Stored(record, pending).encode()
        if on_disk is not None and content != on_disk:
            writing.replace(seen.places.record, content)
            on_disk = content

    if on_disk:
        store(seen.record)  # resolve an interrupted run first, because its outcome depends on the draft
    writing.discard_draft(path)
    if plan.settings is not None:
        writing.write_draft(path, plan.settings)
    if plan.settings is not None or plan.actions:
        store(seen.record, pending=plan.record)
    if plan.settings is not None:
        with lock():
            if settings_file.read(path) != seen.settings_bytes:
                return False
            writing.commit_draft(path)

    failures = {action.change: failure for action in plan.actions if (failure := _attempt(action))}
    plan.report.changes[:] = [change for change in plan.report.changes if change not in failures]
    plan.report.problems.extend(failures.values())
    store(settle(seen.record, plan.record, plan.record, seen.places) if failures else plan.record)
    return True


def _attempt(action: Action) -> str | None:
    try:
        if isinstance(action, Remove):
            os.unlink(action.path)
        else:
            os.makedirs(os.path.dirname(action.path), exist_ok=True)
            if isinstance(action, Seed):
                _seed(action)
            else:
                _link(action) if isinstance(action, Link) else _write(action)
    except OSError as error:
        return describe(error, action.path)
    return None


def _link(link: Link) -> None:
    draft = os.path.join(os.path.dirname(link.path), writing.DRAFT)
    with suppress(FileNotFoundError):
        os.unlink(draft)
    os.symlink(link.target, draft)
    os.replace(draft, link.path)


def _write(write: Write) -> None:
    with open(write.source, "rb") as source:
        content = source.read()
    if write.keep_old_as:
        if os.path.lexists(write.keep_old_as):  # from an earlier reset, and as much the user's
            os.rename(write.keep_old_as, f"{write.keep_old_as}.{os.lstat(write.keep_old_as).st_ctime_ns}")
        os.rename(write.path, write.keep_old_as)
    writing.replace(write.path, content, 0o755 if write.executable else None)


def _seed(seed: Seed) -> None:
    if not seed.shipped:
        os.makedirs(seed.path, exist_ok=True)
    elif os.path.isdir(seed.shipped):
        import shutil  # slow to import, and this happens once

        draft = writing.draft_of(seed.path)
        shutil.rmtree(draft, ignore_errors=True)
        os.rename(shutil.copytree(seed.shipped, draft, symlinks=True), seed.path)
    else:
        _write(Write(seed.change, seed.path, seed.shipped, os.access(seed.shipped, os.X_OK)))
