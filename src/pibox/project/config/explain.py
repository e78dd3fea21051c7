"""Puts the validator's findings into the words of pibox.toml."""

import difflib
from types import UnionType
from typing import Any, get_args

from pydantic_core import ErrorDetails

from pibox.project.config.lines import KeyPath, dotted
from pibox.project.config.schema import Config, Table, keys_of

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
