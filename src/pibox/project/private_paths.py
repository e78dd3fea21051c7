"""The patterns in box.private. The fast path imports this module, so it must import nothing slow."""

import os
import posixpath
import re
from collections.abc import Sequence
from itertools import takewhile

from pibox.system.machine import Machine

DEPTH = 8  # how far ** reaches
# A pattern covers a folder that is not there yet, if the file that leads to such a folder is beside it.
MANIFESTS = {"package.json": "node_modules", "pyproject.toml": ".venv", "Cargo.toml": "target"}
WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}


def is_pattern(path: str) -> bool:
    return "*" in path or "?" in path


def matches(entry: str, path: str) -> bool:
    pieces = re.split(r"(\*\*/|\*|\?)", entry)
    return re.fullmatch("".join(WILDCARDS.get(each) or re.escape(each) for each in pieces), path) is not None


def matching(there: Machine, folder: str, patterns: Sequence[str]) -> list[str]:
    """Follows no link, and looks into no folder whose name starts with a dot, or is one that a pattern ends in."""
    found = set()
    for pattern in patterns:
        steps = pattern.split("/")
        start, name = list(takewhile(lambda step: not is_pattern(step), steps)), steps[-1]
        depth = DEPTH if "**" in steps else len(steps) - len(start)
        files = [word for file, made in MANIFESTS.items() if made == name for word in ("-o", "-name", file, "-print0")]
        own = ["-type", "d", "-name", re.sub(r"[\\[]", r"\\\g<0>", name), "-print0", "-prune"]
        others = ["-o", "-type", "d", "(", "-name", ".*", "-o", "-name", "node_modules", ")", "-prune"]
        top = posixpath.join(folder, *start)
        command = ["find", top, "-mindepth", "1", "-maxdepth", str(depth), *own, *others, *files]
        listed = os.fsdecode(there.run(command, timeout=120, check=False).stdout).split("\0")[:-1]
        paths = (posixpath.join(posixpath.dirname(each), name).removeprefix(f"{folder}/") for each in listed)
        found |= {path for path in paths if path.isprintable() and matches(pattern, path)}
    return sorted(found)
