"""Cheap marks of paths, which tell whether they have changed since a command last looked."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

NOT_WATCHED = {"__pycache__", "node_modules", ".git"}


def stamp(depth: str, path: str) -> str:
    """A "place" is where a path leads, a "file" adds its last change, and a "tree" that of all below it."""
    parts = [os.path.realpath(path), str(os.path.exists(path))]
    paths = [] if depth == "place" else [path]
    for parent, folders, files in os.walk(path) if depth == "tree" else ():
        folders[:] = sorted(set(folders) - NOT_WATCHED)
        paths += [f"{parent}/{name}" for name in sorted(files) + folders]
    for each in paths:
        try:
            found = os.stat(each)
            # A folder's own times move with what is not watched in it.
            is_inner_folder = depth == "tree" and os.path.isdir(each)
            parts.append(each if is_inner_folder else f"{each} {found.st_ino} {found.st_size} {found.st_ctime_ns}")
        except OSError:
            parts.append(f"{each} is gone")
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()


def stamps(depth: str, paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): stamp(depth, str(path)) for path in paths}
