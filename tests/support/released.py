"""Describes what programs can rely on. fixtures/released has the same descriptions, taken from the first release."""

import inspect
import json
import re
from typing import get_args

from pydantic import BaseModel

from pibox.core import resources
from tests.support.packages import extension, tool
from tests.support.project import FIXTURES, write_files


def released(name):
    return json.loads((FIXTURES / "released" / f"{name}.json").read_text())


def commands_of(namespace):
    """Returns each command's flags, and the names of its parameters in Python."""
    found = {}
    for context in namespace.to_contexts():
        parameters = inspect.signature(namespace[context.name].body).parameters.values()
        flags = (
            f"{flag} {argument.kind.__name__} {'required' if argument.positional else repr(argument.default)}"
            for flag, argument in context.flags.items()
        )
        found[context.name] = {"flags": sorted(flags), "parameters": [each.name for each in parameters]}
    return found


def keys_of(kind, above=""):
    """Returns the keys of a config's table and of the tables in it, with their defaults."""
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {key for inner in get_args(kind) for key in keys_of(inner, above)}
    fields = {above + (field.alias or name): field for name, field in kind.model_fields.items()}
    inner = (key for path, field in fields.items() for key in keys_of(field.annotation, f"{path}."))
    return {*(f"{path} = {field.default!r}" for path, field in fields.items()), *inner}


def check_ids():
    files = {file.stem.removeprefix("check_"): file.read_text() for file in resources.CHECKS.glob("check_*.py")}
    return {f"{layer}.{name}" for layer, text in files.items() for name in re.findall(r"(?m)^def check_(\w+)", text)}


def fields_of(answer):
    """Returns the names in a JSON answer, two levels deep."""
    found = set(answer)
    for name, value in answer.items():
        for item in value if isinstance(value, list) else [value]:
            found |= {f"{name}.{inner}" for inner in item} if isinstance(item, dict) else set()
    return sorted(found)


def prepare_for_every_command(project):
    """Gives a workspace with the kit what the commands in json-fields.json need."""
    files = {"old/settings.json": {"mine": 1}, "old/extensions/mine.ts": extension(tool("mine"))}
    write_files(project.home, files)
    write_files(project.root, {"pibox.local.toml": "[ssh]\nhost_access = true\nhost_port = 1\n"})
