"""Decides which changes an undo takes back. It keeps what is new and was not the agent's to lose."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from . import describing
from .comparing import Change, Comparison
from .refs import checkout_of, read_refs
from .scan import is_under
from .scope import HOME

BLOCK = 2**20


class Plan(NamedTuple):
    changes: list[Change]
    described: dict[str, Any]


def plan(comparison: Comparison) -> Plan:
    if comparison.part == HOME:
        refs, staying = set[str](), _newer_transcripts(comparison)
    else:
        refs, staying = _work_of_others(comparison)
    unsaved = {path for path in (*comparison.now.left_out, *comparison.now.unreadable) if os.path.lexists(path)}
    holders = _folders_above(staying | unsaved)
    changes = [
        each for each in comparison.changes if each.path not in staying and (each.old or each.path not in holders)
    ]
    new = {each.path for each in comparison.changes if not each.old}
    stranded = sorted(describing.name_of(comparison, path) for path in unsaved if os.path.dirname(path) in new)
    described = describing.describe(comparison, changes)
    described["branches"] = [each for each in described["branches"] if each["name"] not in refs]
    return Plan(changes, {**described, "kept": [*sorted(refs), *stranded]})


def _folders_above(paths: set[str]) -> set[str]:
    return {"/".join(path.split("/")[:depth]) for path in paths for depth in range(2, path.count("/") + 1)}


def _work_of_others(comparison: Comparison) -> tuple[set[str], set[str]]:
    """Returns the new worktrees elsewhere with their branches, the new branches of runs, and the paths they need."""
    top, before = comparison.scope.git_folder, comparison.snapshot.parts[comparison.part].refs
    if not top or f"{top}/HEAD" not in comparison.then.entries:
        return set(), set()
    new = {name: value for name, value in read_refs(top).items() if name not in before}
    folders = {name: f"{top}/worktrees/{name.partition(' ')[2]}" for name in new if name.startswith("worktree ")}
    folders = {name: path for name, path in folders.items() if not is_under(checkout_of(path), comparison.roots)}
    branches = {name for name in new if name.startswith("pibox/") or name in (new[each] for each in folders)}
    branches = {name for name in branches if os.path.isfile(f"{top}/refs/heads/{name}")}  # packed-refs goes back whole
    if not (folders or branches):
        return set(), set()
    needed = {*folders.values(), *(f"{top}/{kind}/heads/{name}" for kind in ("refs", "logs/refs") for name in branches)}
    needed |= {f"{top}/objects/pack", f"{top}/lfs/objects", *(f"{top}/objects/{byte:02x}" for byte in range(256))}
    return {*folders, *branches}, {
        each.path for each in comparison.changes if not each.old and is_under(each.path, needed)
    }


def _newer_transcripts(comparison: Comparison) -> set[str]:
    """Returns each transcript that is new, or has only grown."""
    sessions = {os.path.realpath(f"{comparison.scope.agent}/sessions")}
    inside = [each for each in comparison.changes if is_under(each.path, sessions)]
    longer = [path for path, old, new in inside if old and new and old.is_file and new.size > old.size]
    comparison.extract(longer)
    grown = {path for path in longer if _starts_with(path, comparison.old_file(path))}
    return {each.path for each in inside if not each.old} | grown


def _starts_with(path: str, start: str) -> bool:
    with open(path, "rb") as whole, open(start, "rb") as part:
        while block := part.read(BLOCK):
            if whole.read(len(block)) != block:
                return False
    return True
