"""Reads one config file, explains its faults, and merges it with the others."""

import difflib
import io
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from pydantic_core import ErrorDetails

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.core.inputs import DEPTH_LIMIT, require_shallow
from pibox.project.config.entries import VOLUME_NAME
from pibox.project.config.lines import KeyPath, dotted, line_of
from pibox.project.config.schema import Config, Table, keys_of
from pibox_entry.key_paths import value_at

TYPES = {
    "string_type": "text in quotes",
    "list_type": "an array, such as [...]",
    "dict_type": "a table",
    "model_type": "a table",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number, without quotes or a currency sign",
}
COUNTED: dict[object, str] = {"git": "repositories"}
SIZE_LIMIT = 1  # MiB
KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
LONG_KEY = re.compile(rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{KEY_PART}[ \t]*+\.[ \t]*+){{{DEPTH_LIMIT}}}")
HINT = "Correct the file, and run this again."
Content = dict[str, Any]
EARLIER = "..."  # in an array, the items that the earlier layers gave
# Keys that name a path on this machine. A * is any name, or any item of an array.
PATH_KEYS = (
    "packages.*.source",
    "files.*",
    "image.ca_certificates.*",
    "box.mounts.*",
    "box.env_file",
    "ssh.dir",
    "ssh.include.*",
    "hosts.*.ssh_config",
)


def explain(error: ErrorDetails) -> tuple[KeyPath, str]:
    """Returns the key, and the rest of a sentence about it. It never repeats a value, which may be a secret."""
    path, kind = [step for step in error["loc"] if step != "[key]"], error["type"]
    if kind == "extra_forbidden" and path[-3:-2] == ["prices"] and isinstance(error["input"], dict):
        return path, "is not a key that pibox knows. A model's id with a dot in it needs quotes"
    if kind == "extra_forbidden":
        return path, f"is not a key that pibox knows. {_suggestion(path)}"
    if kind == "missing":
        return path, "is missing"
    if kind == "too_long":
        return path, f"has more than the limit of {error['ctx']['max_length']} {COUNTED.get(path[-1], path[-1])}"
    if kind == "string_type" and path[0] == "files" and isinstance(error["input"], dict):
        return path, "must be text in quotes. A path with a dot needs quotes on the left of = too"
    if kind == "list_type" and path == ["checks"]:
        return path, "needs double brackets: [[checks]]"
    if kind in TYPES:
        return path, f"must be {TYPES[kind]}"
    return path, error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")


def _suggestion(path: KeyPath) -> str:
    *parents, key = path
    table: Any = Config
    for step in parents:
        table = table.model_fields[step].annotation if _is_table(table) else get_args(table)[-1]
        table = get_args(table)[0] if isinstance(table, UnionType) else table
    homes = [
        name for name, field in Config.model_fields.items() if key in getattr(field.annotation, "model_fields", ())
    ]
    near = difflib.get_close_matches(str(key).lower(), keys_of(table), n=1)
    if near and not (homes and difflib.SequenceMatcher(a=str(key), b=near[0]).ratio() < 0.8):
        return f"Did you mean {dotted([*parents, near[0]])}?"
    if homes:
        return f"Did you mean {' or '.join(f'{home}.{key}' for home in homes)}?"
    return f"The keys of this table are: {', '.join(keys_of(table))}"


def _is_table(annotation: Any) -> bool:
    return not get_args(annotation) and issubclass(annotation, Table)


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


def merged(contents: Iterable[Content], above: tuple[str, ...] = ()) -> Content:
    """Tables merge by key. Any other value replaces the one before, but an array can ask for that with "..."."""
    result: Content = {}
    for content in contents:
        for key, value in content.items():
            old, path = result.get(key), (*above, key)
            if isinstance(value, dict):
                result[key] = merged([old if isinstance(old, dict) else {}, value], path)
            elif not isinstance(value, list):
                result[key] = value
            elif not value or any(item != EARLIER for item in value):  # ["..."] is the same as no key
                result[key] = spliced(old if isinstance(old, list) else [], value, path)
    return result


def spliced(earlier: list[Any], own: list[Any], path: Sequence[object]) -> list[Any]:
    """Returns the array at `path`, from the earlier layers' items and this layer's own."""
    if EARLIER not in own:
        return own + [item for item in earlier if item not in own] if tuple(path) == ("box", "hide") else own
    # A setting can be a command line, in which a word may repeat. Elsewhere an item that both have counts once.
    dropped = [EARLIER] if path[0] == "settings" else [EARLIER, *earlier]
    place = own.index(EARLIER)
    before, after = ([item for item in part if item not in dropped] for part in (own[:place], own[place:]))
    return [*before, *earlier, *after]


def anchored(content: Content, folder: Path) -> Content:
    """Makes the paths in a config absolute, starting from `folder`."""
    for key in PATH_KEYS:
        content = _anchored(content, key.split("."), key, folder)
    return content


def _anchored(node: Any, steps: list[str], key: str, folder: Path) -> Any:
    if not steps:
        return _absolute(node, key, folder) if isinstance(node, str) and node.strip() else node
    if isinstance(node, list) and steps[0] == "*":
        return [item if item == EARLIER else _anchored(item, steps[1:], key, folder) for item in node]
    if isinstance(node, dict):
        return {k: _anchored(v, steps[1:], key, folder) if steps[0] in ("*", k) else v for k, v in node.items()}
    return node


def _absolute(text: str, key: str, folder: Path) -> str:
    path, *rest = text.partition(":") if key == "box.mounts.*" else (text,)
    is_no_path = key == "packages.*.source" and not re.match(r"\.\.?(/|$)", text)
    if is_no_path or path.startswith(("/", "~")) or (rest and re.fullmatch(VOLUME_NAME, path)):
        return text
    return os.path.normpath(folder / path) + "".join(rest)
