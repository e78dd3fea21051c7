"""Reads and sets the values of nested tables by their paths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

ABSENT: Any = object()
Table = dict[str, Any]
KeyPath = tuple[str, ...]


def leaves(table: Table, above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def value_at(table: Any, path: KeyPath) -> Any:
    for key in path:
        table = table.get(key, ABSENT) if isinstance(table, dict) else ABSENT
    return table


def with_value(table: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    table = table if isinstance(table, dict) else {}
    return {**table, path[0]: with_value(table.get(path[0]), path[1:], value)}
