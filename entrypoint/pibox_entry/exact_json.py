"""JSON as JavaScript reads it, written back with every number spelled as it was."""

from __future__ import annotations

import json
import re
from typing import Any


class Number:
    """A number with its original spelling. Python would turn 1e400 into Infinity, and round a long decimal."""

    def __init__(self, text: str) -> None:
        self.text = text


def loads(text: str) -> Any:
    def refuse(word: str) -> None:
        outside_strings = (m for m in re.finditer(r'"(?:[^"\\]|\\.)*"|(-?Infinity|NaN)', text) if m.group(1))
        raise json.JSONDecodeError(f"{word} is not JSON", text, next(outside_strings).start())

    return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=refuse)


def dumps(value: Any, indent: str | None = "") -> str:
    """Formats a value as pi does, or on one line with `indent=None`."""
    if isinstance(value, Number):
        return value.text
    if not value or not isinstance(value, (dict, list)):
        return json.dumps(value, ensure_ascii=False)
    deeper = None if indent is None else indent + "  "
    if isinstance(value, dict):
        opening, closing, items = "{", "}", [f"{dumps(key)}: {dumps(item, deeper)}" for key, item in value.items()]
    else:
        opening, closing, items = "[", "]", [dumps(item, deeper) for item in value]
    if deeper is None:
        return opening + ", ".join(items) + closing
    return f"{opening}\n{deeper}" + f",\n{deeper}".join(items) + f"\n{indent}{closing}"


def encode(value: Any) -> bytes:
    # backslashreplace spells half of a surrogate pair as JSON does.
    return (dumps(value) + "\n").encode("utf-8", "backslashreplace")


def same(left: Any, right: Any) -> bool:
    """Whether pi would see two values as equal: 1.0 equals 1, but true does not."""
    return bool(_comparable(left) == _comparable(right))


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if isinstance(value, Number) or type(value) in (int, float):
        return ("number", float(dumps(value)))
    return value
