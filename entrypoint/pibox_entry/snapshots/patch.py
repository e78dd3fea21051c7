"""Writes changes as a patch. git does that, on copies in a folder that is no repository."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from ..actions import Obstacle
from .comparing import Change, Comparison
from .describing import name_of
from .scan import Entry

FILE_LIMIT, TOTAL_LIMIT = 2 * 2**20, 16 * 2**20
TIME_LIMIT = 600
ONE_SIDED = r'(?m)^diff --git ("?)([ab])/(.*) \1\2/\3$'  # how git heads a file that only one folder has
GIT_DIFF = ("git", "diff", "--no-index", "--no-prefix", "--no-renames", "--no-ext-diff", "--no-textconv", "--text")


def patch_of(comparison: Comparison, changes: list[Change]) -> tuple[str, dict[str, str]]:
    """Returns the patch. For each file that is not in it, it also returns whether that is binary or too large."""
    left_out, small, room = {}, [], TOTAL_LIMIT
    for change in changes:
        sizes = [entry.size for entry in (change.old, change.new) if entry]
        if max(sizes) > FILE_LIMIT or sum(sizes) > room:
            left_out[name_of(comparison, change.path)] = "large"
        else:
            small.append(change)
            room -= sum(sizes)
    comparison.extract(each.path for each in small if each.old and each.old.is_file)
    top = f"{comparison.store.scratch}/patch"
    for side in "ab":
        os.makedirs(f"{top}/{side}")
    for path, old, new in small:
        name = name_of(comparison, path)
        sides = [("a", old, comparison.old_file(path) if old and old.is_file else ""), ("b", new, path)]
        if any(entry and entry.is_file and _is_binary(file) for _, entry, file in sides):
            left_out[name] = "binary"
            continue
        for side, entry, file in sides:
            if entry and (entry.is_file or entry.is_link):
                _copy(entry, file, f"{top}/{side}/{name.lstrip('/')}")
    return re.sub(ONE_SIDED, r"diff --git \1a/\3 \1b/\3", os.fsdecode(_git_diff(top))), left_out


def _is_binary(path: str) -> bool:
    """As git decides it."""
    with open(path, "rb") as file:
        return b"\0" in file.read(8000)


def _copy(entry: Entry, source: str, destination: str) -> None:
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    if entry.is_link:
        os.symlink(entry.target, destination)
    else:
        shutil.copyfile(source, destination)
        os.chmod(destination, 0o755 if entry.mode & 0o100 else 0o644)


def _git_diff(top: str) -> bytes:
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": top,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": os.path.dirname(top),
    }
    try:
        done = subprocess.run([*GIT_DIFF, "a", "b"], cwd=top, env=variables, capture_output=True, timeout=TIME_LIMIT)
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        raise Obstacle(f"git could not write the patch: {error}. To list the changes without it, add --stat.") from None
    if done.returncode > 1 or done.stderr.startswith(b"error"):
        raise Obstacle(f"git could not write the patch: {done.stderr.decode('utf-8', 'replace')[-300:]}")
    return done.stdout
