"""Defaults by three states: wanted, on disk, and last offered by us."""

from __future__ import annotations

from typing import Any

from .exact_json import dumps, same

ABSENT: Any = object()


def merge_defaults(
    wanted: dict[str, Any], disk: dict[str, Any], last: dict[str, Any], changes: list[str], prefix: str = ""
) -> dict[str, Any]:
    """A leaf follows `wanted` while it is what we last offered. The user's edits and deletions stay."""
    merged = dict(disk)
    for key in {**wanted, **last}:
        value = _merge(wanted.get(key, ABSENT), disk.get(key, ABSENT), last.get(key, ABSENT), changes, prefix + key)
        if value is ABSENT:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def _merge(wanted: Any, disk: Any, last: Any, changes: list[str], name: str) -> Any:
    states = (wanted, disk, last)
    if all(state is ABSENT or isinstance(state, dict) for state in states):
        new, current, old = (state if isinstance(state, dict) else {} for state in states)
        if new or old:
            merged = merge_defaults(new, current, old, changes, f"{name}.")
            if merged or (disk is not ABSENT and (wanted is not ABSENT or not current)):
                return merged
            return ABSENT
    elif isinstance(wanted, dict) and isinstance(disk, dict):  # the user made a table of our leaf
        return merge_defaults(wanted, disk, {}, changes, f"{name}.")
    if not same(disk, last) or same(disk, wanted):
        return disk
    changes.append(f"remove {name}" if wanted is ABSENT else f"set {name} to {dumps(wanted, None)}")
    return wanted
