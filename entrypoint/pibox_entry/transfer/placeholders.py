"""Recognises the files that a package creates when pi first starts, and that hold nothing of the user's yet."""

from __future__ import annotations

import os
import re

from .. import discovery
from .survey import HANDOFFS

LARGEST = 4096
# pi-handoff starts a store with bare headings, an empty array and a line that explains its pinned notes.
FILLER = re.compile(rb"\s*|# [\w ]+|---|\[\]|- \(pinned notes .*\)")
BOOKKEEPING = "meta.json"


def is_placeholder(place: str, path: str) -> bool:
    """`place` is the file's path in a home."""
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    if not place.startswith(f"{HANDOFFS}/"):
        return os.path.getsize(path) == 0
    if not path.endswith(BOOKKEEPING):
        return _has_only_filler(path)
    folder = os.path.dirname(path)
    beside = (f"{folder}/{name}" for name in discovery.names_in(folder) if not name.endswith(BOOKKEEPING))
    return all(_has_only_filler(each) for each in beside if os.path.isfile(each))


def _has_only_filler(file: str) -> bool:
    is_small = os.path.getsize(file) <= LARGEST and os.access(file, os.R_OK)
    return is_small and all(map(FILLER.fullmatch, discovery.read_small(file).splitlines()))
