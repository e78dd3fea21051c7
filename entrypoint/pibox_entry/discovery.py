"""What pi would load from a folder, found as pi finds it. Unreadable things count as absent."""

from __future__ import annotations

import json
import os
from typing import Any

SOURCE_ENDINGS = (".ts", ".js")
FOREIGN = "foreign"  # something is there, and it is not of a kind that pibox makes


def package_json(folder: str) -> dict[str, Any]:
    try:
        content = json.loads(read_small(f"{folder}/package.json"))
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def read_small(file: str) -> bytes:
    try:
        if os.path.isfile(file) and os.path.getsize(file) < 2**22:
            with open(file, "rb") as opened:
                return opened.read()
    except OSError:
        pass
    return b""


def names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith(".") and name != "node_modules")
    except (OSError, ValueError):
        return []


def entry_files(folder: str) -> list[str]:
    """Returns the files that pi loads from a folder: those in its package.json, or else its index file."""
    manifest = package_json(folder).get("pi")
    declared = manifest.get("extensions") if isinstance(manifest, dict) else None
    named = [item for item in declared if isinstance(item, str)] if isinstance(declared, list) else []
    found = [path for path in (os.path.normpath(os.path.join(folder, item)) for item in named) if os.path.exists(path)]
    return found or [path for path in (f"{folder}/index.ts", f"{folder}/index.js") if os.path.exists(path)][:1]


def loose_extensions(folder: str) -> dict[str, list[str]]:
    """Returns each file or subfolder that is an extension, with the files that pi loads for it."""
    paths = (f"{folder}/{name}" for name in names_in(folder))
    found = {
        path: [path] if os.path.isfile(path) and path.endswith(SOURCE_ENDINGS) else entry_files(path) for path in paths
    }
    return {path: files for path, files in found.items() if files}


def extension_files(path: str) -> list[str]:
    """Returns the extension files of a package, or a single file itself."""
    if os.path.isfile(path):
        return [path]
    entries = entry_files(path) or [f"{path}/extensions"]
    return [file for entry in entries for file in ([entry] if os.path.isfile(entry) else _files_in(entry))]


def _files_in(folder: str) -> list[str]:
    return entry_files(folder) or [file for files in loose_extensions(folder).values() for file in files]


def file_state(path: str) -> str | None:
    """Returns the digest of a plain file, FOREIGN for anything else, or None if nothing is there."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return FOREIGN if os.path.lexists(path) else None
    import hashlib  # slow to import, and most boxes have no [files]

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
