"""Puts a comparison into the form in which the host shows it."""

from __future__ import annotations

import os
from typing import Any

from . import runs_later
from .comparing import Change, Comparison
from .refs import moved, read_refs
from .scan import is_under
from .scope import WORKSPACE

PACKAGE_LIMIT = 2**20


def top_of(comparison: Comparison) -> str:
    return comparison.scope.folder if comparison.part == WORKSPACE else os.path.realpath(comparison.scope.home)


def name_of(comparison: Comparison, path: str) -> str:
    return path.removeprefix(f"{top_of(comparison)}/")


def shown(comparison: Comparison, changes: list[Change]) -> list[Change]:
    """Leaves out git's own data, and each folder that only came or went with what is in it."""
    parents = {os.path.dirname(each.path) for each in changes}
    return [
        each
        for each in changes
        if not (each.path in parents and _is_only_a_folder(each) and not (each.old and each.new))
        and not (_is_gits(comparison, each.path) and not _why(comparison, each))
    ]


def describe(comparison: Comparison, changes: list[Change]) -> dict[str, Any]:
    scope, listed = comparison.scope, shown(comparison, changes)
    of_git = [each for each in changes if _is_gits(comparison, each.path)]
    packages = [each for each in listed if each.new and each.path.endswith(f"/{runs_later.PACKAGE}")]
    comparison.extract(each.path for each in packages if each.old and each.old.is_file)
    reasons = {each.path: _why(comparison, each) for each in listed}
    reasons.update({each.path: reasons[each.path] or _why_scripts(comparison, each) for each in packages})
    before = comparison.snapshot.parts[comparison.part].refs
    return {
        "changes": [
            {
                "path": name_of(comparison, each.path) + ("/" if _is_only_a_folder(each) else ""),
                "change": each.name,
                "runs_later": reasons[each.path],
            }
            for each in listed
        ],
        "branches": [each._asdict() for each in moved(before, read_refs(scope.git_folder))] if of_git else [],
        "git_files": {name: sum(each.name == name for each in of_git) for name in ("added", "removed", "modified")},
        "unreadable": [name_of(comparison, path) for path in comparison.unreadable],
    }


def _is_only_a_folder(change: Change) -> bool:
    return all(entry.is_folder for entry in (change.old, change.new) if entry)


def _is_gits(comparison: Comparison, path: str) -> bool:
    return comparison.part == WORKSPACE and (is_under(path, [comparison.scope.git_folder or ""]) or "/.git/" in path)


def _why(comparison: Comparison, change: Change) -> str | None:
    """What has been removed runs no more."""
    if comparison.part != WORKSPACE or not change.new or change.new.is_folder:
        return None
    git_folder = comparison.scope.git_folder
    if git_folder and change.path.startswith(f"{git_folder}/"):
        return runs_later.why_it_runs(".git" + change.path[len(git_folder) :])
    return runs_later.why_it_runs(name_of(comparison, change.path))


def _why_scripts(comparison: Comparison, change: Change) -> str | None:
    if not (change.new and change.new.is_file):
        return "npm runs the scripts of the file that it leads to" if change.new and change.new.is_link else None
    old = _start_of(comparison.old_file(change.path)) if change.old and change.old.is_file else b""
    return runs_later.why_scripts_run(old, _start_of(change.path))


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(PACKAGE_LIMIT)
