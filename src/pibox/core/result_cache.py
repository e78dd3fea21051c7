"""Stores a command's result with the inputs that it recorded, for the fast path."""

import json
from pathlib import Path
from typing import Any

from pibox.core import inputs, resources
from pibox.core.errors import PiboxError
from pibox.core.files import write_atomically

# The file is missing, damaged or from another version, or something is wrong that the full path will explain.
MISSES = (OSError, ValueError, KeyError, TypeError, ImportError, AttributeError, PiboxError)


def watch_pibox() -> None:
    """Makes pibox's own files an input."""
    for folder in resources.FOLDERS:
        inputs.watch_tree(folder)


def save(file: Path, key: object, **result: object) -> None:
    """`key` is what was settled before the recording began. Nothing is saved unless inputs are being recorded."""
    if (recorded := inputs.recorded()) is not None:
        write_atomically(file, json.dumps({"key": _text(key), "inputs": recorded, **result}).encode())


def read(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes()))


def holds(saved: dict[str, Any], key: object, quicker: inputs.Quicker | None = None) -> bool:
    return saved["key"] == _text(key) and inputs.unchanged(saved["inputs"], quicker)


def _text(key: object) -> str:
    return ascii([key, resources.HOST_SIDE])
