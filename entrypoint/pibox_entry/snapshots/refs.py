"""Reads a repository's branches from its files. git itself could run a program that the repository names."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from contextlib import suppress
from typing import NamedTuple

SIZE_LIMIT = 64 * 2**20
REFTABLE = "the branches in git's reftable"


class Moved(NamedTuple):
    name: str  # such as "main", "tag v1", "HEAD" or "worktree fix"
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
    if tables := _text(f"{git_folder}/reftable/tables.list"):
        refs[REFTABLE] = hashlib.sha256(os.fsencode(tables)).hexdigest()
    return {name: value for name, value in refs.items() if value}


def moved(before: dict[str, str], after: dict[str, str]) -> list[Moved]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return [Moved(name, before.get(name), after.get(name)) for name in names]


def _head(folder: str) -> str:
    return _text(f"{folder}/HEAD")[:200].strip().removeprefix("ref: refs/heads/")


def _text(path: str) -> str:
    if os.path.isfile(path) and not os.path.islink(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fsdecode(file.read(SIZE_LIMIT))
    return ""
