"""Writes changes as a patch. git does that, on copies in a temporary folder."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ..protocol import EntryError
from . import git
from .store import Action, Store, Version

FILE_LIMIT, TOTAL_LIMIT = 2 * 2**20, 16 * 2**20
ONE_SIDED = r'(?m)^diff --git ("?)([ab])/(.*) \1\2/\3$'  # how git heads a file that only one folder has
GIT_DIFF = ("diff", "--no-index", "--no-prefix", "--no-renames", "--no-ext-diff", "--no-textconv", "--text")


def patch_of(store: Store, actions: Mapping[str, Action]) -> tuple[str, dict[str, str]]:
    """Takes the actions by name. Returns the patch, and whether each file that it lacks is binary or too large."""
    left_out, room = {}, TOTAL_LIMIT
    with git.git_for() as program:
        for side in "ab":
            os.mkdir(f"{program.place}/{side}")
        for name, action in actions.items():
            both = {"a": action.wanted, "b": action.now}
            sides = {side: each for side, each in both.items() if each and (each.is_file or each.is_link)}
            sizes = [each.size for each in sides.values()]
            if any(each.size > FILE_LIMIT or each.is_unsaved for each in sides.values()) or sum(sizes) > room:
                left_out[name] = "large"
                continue
            contents = {side: store.content(each) if each.is_file else b"" for side, each in sides.items()}
            if any(b"\0" in content[:8000] for content in contents.values()):  # as git decides it
                left_out[name] = "binary"
                continue
            room -= sum(sizes)
            for side, version in sides.items():
                _copy(version, contents[side], f"{program.place}/{side}/{name.lstrip('/')}")
        done = program.attempt(*GIT_DIFF, "a", "b")
    if done.returncode > 1 or done.stderr.startswith(b"error"):
        cause = done.stderr.decode("utf-8", "replace")[-300:]
        raise EntryError(f"git could not write the patch: {cause}. To list the changes without it, add --stat.")
    return re.sub(ONE_SIDED, r"diff --git \1a/\3 \1b/\3", os.fsdecode(done.stdout)), left_out


def _copy(version: Version, content: bytes, destination: str) -> None:
    folder = os.path.dirname(destination)
    if os.path.realpath(folder) != folder:  # two changes from different times may not fit into one tree
        return
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return
    if version.is_link:
        os.symlink(version.content, destination)
        return
    with open(
        os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if version.mode & 0o100 else 0o644), "wb"
    ) as file:
        file.write(content)
