"""Merges default settings by comparing three states: wanted, on disk, and last written by pibox."""

from __future__ import annotations

from typing import Any

from ..exact_json import dumps, same
from ..key_paths import ABSENT, KeyPath, Table, leaves, value_at, with_value


def merge_defaults(
    wanted: Table, disk: Table, last: Table, changes: list[str], prefix: str = ""
) -> tuple[Table, Table]:
    """Returns the new table, and the values that pibox wrote. A value follows `wanted` until the user changes it."""
    merged, written = dict(disk), {}
    for key in {**wanted, **last}:
        value, ours = _merge(
            wanted.get(key, ABSENT), disk.get(key, ABSENT), last.get(key, ABSENT), changes, prefix + key
        )
        if value is ABSENT:
            merged.pop(key, None)
        else:
            merged[key] = value
        if ours is not ABSENT:
            written[key] = ours
    return merged, written


def _merge(wanted: Any, disk: Any, last: Any, changes: list[str], name: str) -> tuple[Any, Any]:
    new, current, old = (state if isinstance(state, dict) else {} for state in (wanted, disk, last))
    all_tables = all(state is ABSENT or isinstance(state, dict) for state in (wanted, disk, last))
    if (all_tables and (new or old)) or (new and isinstance(disk, dict)):
        merged, written = merge_defaults(new, current, old, changes, f"{name}.")
        stays = merged or (disk is not ABSENT and (wanted is not ABSENT or not current))
        return merged if stays else ABSENT, written if written or wanted == {} else ABSENT
    if not same(disk, last):  # the user's. What we last wrote is kept, as it tells a deletion from a new default
        return disk, ABSENT if wanted is ABSENT else last
    if same(disk, wanted):
        return disk, wanted
    changes.append(f"remove {name}" if wanted is ABSENT else f"set {name} to {dumps(wanted, None)}")
    return wanted, wanted


def is_named(path: KeyPath, keys: list[str]) -> bool:
    """A key names a leaf, or a table and so all of its leaves. TOML's quotes may be left in."""
    return any(f"{'.'.join(path)}.".startswith(key.replace('"', "") + ".") for key in keys)


def reset_defaults(
    wanted: Table, disk: Table, written: Table, keys: list[str], changes: list[str]
) -> tuple[Table, Table]:
    for path, default in leaves(wanted):
        if is_named(path, keys):
            if not same(current := value_at(disk, path), default):
                was = "deleted" if current is ABSENT else dumps(current, None)
                changes.append(f"reset {'.'.join(path)} to {dumps(default, None)} (it was {was})")
            disk, written = with_value(disk, path, default), with_value(written, path, default)
    return disk, written
