"""Finds the line of a key. No TOML library keeps positions, so this marks the text and parses it again."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

KeyPath = Sequence[str | int]
_MARK = "--pibox-line-"


def dotted(path: KeyPath) -> str:
    def part(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if re.fullmatch(r"[\w-]+", key, re.ASCII) else f'."{key}"'

    return "".join(map(part, path)).removeprefix(".")


def line_of(text: str, path: KeyPath) -> int | None:
    """Returns the key's line, or the line of the nearest table above it if the key is missing."""
    for length in range(len(path), 0, -1):
        if isinstance(key := path[length - 1], str):
            lines = _lines(text, path[:length], key)
            index = path[length] if length < len(path) else 0
            if lines:  # each table of an array has a header of its own
                return lines[index] if isinstance(index, int) and index < len(lines) else lines[0]
    return None


def _lines(text: str, path: KeyPath, key: str) -> list[int]:
    """Writes the line number into each place where `key` may be a key, and sees which ones land at `path`."""
    place = re.compile(rf"""(?<![\w-]){re.escape(key)}(?=["']?\s*[=.\]])""")
    numbered = (place.sub(rf"\g<0>{_MARK}{number}", line) for number, line in enumerate(text.split("\n"), 1))
    try:
        return sorted(_marks(tomllib.loads("\n".join(numbered)), path))
    except tomllib.TOMLDecodeError:  # the key is also a bare value, such as `true`
        return []


def _marks(node: Any, path: KeyPath) -> Iterator[int]:
    step, rest = path[0], path[1:]
    if isinstance(node, list) and isinstance(step, int) and step < len(node):
        yield from _marks(node[step], rest)
    elif isinstance(node, dict):
        for name, child in node.items():
            if re.sub(rf"{_MARK}\d+", "", name) != step:
                continue
            if rest:
                yield from _marks(child, rest)
            elif _MARK in name:
                yield int(name.rpartition(_MARK)[2])
