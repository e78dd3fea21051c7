"""Rewrites the paths in a store of checkpoints, for a project that has moved."""

from __future__ import annotations

import json
import os
from typing import Any

from .. import privilege
from ..transfer.paths import PathMap
from .store import DATABASE, Store

PATHS = (("areas", "folder"), ("listings", "folder"), ("changes", "path"), ("steps", "folder"), ("live", "folder"))
IN_JSON = (("areas", "roots"), ("areas", "left_out"), ("plans", "actions"))


def relocate(folder: str, pairs: list[list[str]]) -> None:
    """It runs as root in a helper, on a copy of the store."""
    if not os.path.exists(f"{folder}/{DATABASE}"):
        return
    os.setgid(privilege.wanted_ids()[1])
    os.setuid(privilege.wanted_ids()[0])
    store, moved = Store(folder), PathMap(pairs)

    def in_json(text: str) -> str:
        return json.dumps(moved.everywhere(json.loads(text)))

    def in_paths(paths: Any) -> bytes:
        return os.fsencode("\0".join(map(moved, os.fsdecode(paths).split("\0"))))

    store.sql.create_function("in_paths", 1, in_paths)
    store.sql.create_function("in_json", 1, in_json)
    with store.locked():
        for function, columns in (("in_paths", (*PATHS, ("listings", "tracked"))), ("in_json", IN_JSON)):
            for table, column in columns:
                store.sql.execute(f"UPDATE {table} SET {column} = {function}({column})")
        store.sql.execute("UPDATE listings SET entries = in_json(entries) WHERE folder = ?", [b""])  # of the roots
    store.commit(durably=True)
    store.close()


COMMANDS = {"relocate": relocate}
