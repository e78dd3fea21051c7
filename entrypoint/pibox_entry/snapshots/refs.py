"""Reads a repository's branches and index from its files. git itself could run a program that the repository names."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from .scope import Scope

SIZE_LIMIT = 64 * 2**20
REFTABLE = "the branches in git's reftable"


class Moved(NamedTuple):
    name: str  # such as "main", "tag v1", "HEAD", "worktree fix" or "submodule lib"
    before: str | None
    after: str | None


def read_refs(git_folder: str | None) -> dict[str, str]:
    """Returns where each branch, tag and worktree points. It leaves out remote branches."""
    if not git_folder:
        return {}
    found = {name: value for value, name in re.findall(r"(?m)^([0-9a-f]+) (\S+)$", _text(f"{git_folder}/packed-refs"))}
    for parent, _, names in os.walk(f"{git_folder}/refs"):
        for path in (f"{parent}/{name}" for name in names if not name.endswith(".lock")):
            found[os.path.relpath(path, git_folder)] = _text(path)[:200].strip()
    refs = {"HEAD": _head(git_folder), "stash": found.get("refs/stash", "")}
    for prefix, label in (("refs/heads/", ""), ("refs/tags/", "tag ")):
        refs.update({label + name[len(prefix) :]: value for name, value in found.items() if name.startswith(prefix)})
    for folder in glob.glob(f"{glob.escape(git_folder)}/worktrees/*"):
        refs[f"worktree {os.path.basename(folder)}"] = _head(folder)
    for head in (
        head for depth in range(1, 5) for head in glob.glob(f"{glob.escape(git_folder)}/modules{'/*' * depth}/HEAD")
    ):
        if os.path.isdir(f"{(folder := os.path.dirname(head))}/objects"):
            at = _head(folder)
            refs[f"submodule {os.path.relpath(folder, f'{git_folder}/modules')}"] = (
                _text(f"{folder}/refs/heads/{at}")[:64].strip() or at
            )
    if tables := _text(f"{git_folder}/reftable/tables.list"):
        refs[REFTABLE] = hashlib.sha256(os.fsencode(tables)).hexdigest()
    return {name: value for name, value in refs.items() if value}


class Tracked:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @cached_property
    def _indexes(self) -> list[bytes]:
        top = glob.escape(self.scope.git_folder or "/nonexistent")
        return [_bytes(path) for path in (*glob.glob(f"{top}/index"), *glob.glob(f"{top}/worktrees/*/index"))]

    def has_files_in(self, folder: str) -> bool:
        """In versions 2 and 3 of the index, the two bytes before each path hold its length."""
        start = os.fsencode(folder.removeprefix(f"{self.scope.folder}/")) + b"/"
        return any(
            int.from_bytes(index[found.start() - 2 : found.start()], "big") & 0xFFF == len(found[0])
            for index in self._indexes
            if start in index
            for found in re.finditer(re.escape(start) + b"[^\0]*", index)
        )


def checkout_of(worktree: str) -> str:
    """Takes a folder in git's `worktrees`."""
    return os.path.dirname(os.path.normpath(os.path.join(worktree, _text(f"{worktree}/gitdir").strip())))


def moved(before: dict[str, str], after: dict[str, str]) -> list[Moved]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return [Moved(name, before.get(name), after.get(name)) for name in names]


def _head(folder: str) -> str:
    return _text(f"{folder}/HEAD")[:200].strip().removeprefix("ref: refs/heads/")


def _text(path: str) -> str:
    return os.fsdecode(_bytes(path))


def _bytes(path: str) -> bytes:
    if os.path.isfile(path) and not os.path.islink(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(SIZE_LIMIT)
    return b""
