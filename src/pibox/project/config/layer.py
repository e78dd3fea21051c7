"""Reads one config file, and finds the line of a key in it."""

import io
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.core.nesting import DEPTH_LIMIT, require_shallow
from pibox.project.config.lines import KeyPath, line_of
from pibox.project.config.merge import anchored, merged
from pibox_entry.plan_settings import value_at

SIZE_LIMIT = 1  # MiB
KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
LONG_KEY = re.compile(rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{KEY_PART}[ \t]*+\.[ \t]*+){{{DEPTH_LIMIT}}}")
HINT = "Correct the file, and run this again."


@dataclass(frozen=True)
class Layer:
    name: str  # personal, project or local
    file: Path
    text: str
    content: dict[str, Any]
    raw: bytes | None = None  # as it was read from the file

    def depth_of(self, path: KeyPath) -> int:
        """Returns how many leading steps of the key path this file has."""
        node: Any = self.content
        for depth, step in enumerate(path):
            if step not in (node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()):
                return depth
            node = node[step]
        return len(path)

    def place_of(self, path: KeyPath) -> str:
        line = line_of(self.text, path)
        return f"{self.file}:{line}" if line else str(self.file)


def written_at(layers: Sequence[Layer], path: KeyPath) -> tuple[Layer | None, KeyPath]:
    """Returns the file that gave the merged config this value, and the value's path in that file.

    The two paths differ in an array with "...". For a missing key, the file is the one with most of its path.
    """
    if (depth := next((n for n, step in enumerate(path) if isinstance(step, int)), None)) is not None:
        keys = tuple(map(str, path[:depth]))
        items = value_at(merged(layer.content for layer in layers), keys)
        item = items[int(path[depth])] if isinstance(items, list) else None
        for layer in reversed(layers):
            own = value_at(layer.content, keys)
            if isinstance(own, list) and own != items and item in own:
                return layer, [*keys, own.index(item), *path[depth + 1 :]]
            if own == items:
                return layer, path
    return max(reversed(layers), key=lambda layer: layer.depth_of(path), default=None), path


def read_layer(name: str, file: Path) -> Layer:
    if (content := read_limited(file, SIZE_LIMIT, "config")) is None:
        raise BadInput("config", f"{file} is not a file, or is a broken link.", HINT)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()  # which also makes every line end in \n
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput("config", f"{file}:{line}: not UTF-8 text, as TOML must be. Save it as UTF-8.", HINT) from None
    return replace(parse_layer(name, file, text), raw=content)


def parse_layer(name: str, file: Path, text: str) -> Layer:
    try:
        if LONG_KEY.search(text):  # the parser's memory grows with the square of a key's length
            raise RecursionError
        content = tomllib.loads(text)
        require_shallow(content)
    except tomllib.TOMLDecodeError as error:
        if twice := re.fullmatch(r"Cannot declare \((.*?),?\) twice \(at line (\d+),.*", str(error)):
            table = twice[1].replace("', '", ".").strip("'")
            message = f"{file}:{twice[2]}: the table [{table}] is defined twice, which TOML does not allow."
            raise BadInput(
                "config", message, f"Move its keys under the first [{table}], and delete this line."
            ) from None
        raise BadInput("config", f"{file}: not valid TOML: {error}.{_odd_character(text, str(error))}", HINT) from None
    except RecursionError:
        raise BadInput("config", f"{file} is nested too deeply. The limit is {DEPTH_LIMIT} levels.", HINT) from None
    except ValueError as error:  # an integer of thousands of digits
        raise BadInput("config", f"{file}: {str(error).partition(';')[0]}.", HINT) from None
    return Layer(name, file, text, anchored(content, file.parent) if name == "personal" else content)


def _odd_character(text: str, error: str) -> str:
    """Names a character that looks like TOML's but is not, as in text that was pasted from a web page."""
    place = re.search(r"line (\d+), column (\d+)", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return f" There is a {unicodedata.name(found, ascii(found))} there." if found == "`" or not found.isascii() else ""
