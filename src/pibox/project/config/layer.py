"""Reads one config file, and finds the line of a key in it."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.project.config.lines import KeyPath, line_of
from pibox.project.config.merge import anchored

SIZE_LIMIT = 2**20
HINT = "Nothing was changed. Correct the file, and run this again."


@dataclass(frozen=True)
class Layer:
    name: str  # personal, project or local
    file: Path
    text: str
    content: dict[str, Any]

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


def read_layer(name: str, file: Path) -> Layer:
    if not file.is_file():
        raise BadInput("config", f"{file} is not a file, or is a broken link.", HINT)
    if file.stat().st_size > SIZE_LIMIT:
        raise BadInput("config", f"{file} is over the limit of 1 MiB.", HINT)
    try:
        return parse_layer(name, file, file.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput("config", f"{file}:{line}: not UTF-8 text, as TOML must be. Save it as UTF-8.", HINT) from None


def parse_layer(name: str, file: Path, text: str) -> Layer:
    try:
        content = tomllib.loads(text)
        return Layer(name, file, text, anchored(content, file.parent) if name == "personal" else content)
    except tomllib.TOMLDecodeError as error:
        raise BadInput("config", f"{file}: not valid TOML: {error}.{_odd_character(text, str(error))}", HINT) from None
    except RecursionError:
        raise BadInput("config", f"{file} is nested too deeply to read.", HINT) from None


def _odd_character(text: str, error: str) -> str:
    """Names a character that looks like TOML's but is not, as in text that was pasted from a web page."""
    place = re.search(r"line (\d+), column (\d+)", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return f" There is a {unicodedata.name(found, ascii(found))} there." if found == "`" or not found.isascii() else ""
