"""The commands that converge a home directory.

apply             converges a running box
warn              the same, before pi starts. Problems go to stderr, and also to stdout, for pi to repeat
plan              what `apply` would do
plan-start        as root: what a start would do. A manifest stands for an image that is not built yet
settings          resets some keys, and then gives the differences from the defaults
git               writes newer git settings into a running box
"""

from __future__ import annotations

import os
import sys
from typing import Any

from pibox_ssh.sidecar import last_notes, make_sidecar
from pibox_ssh.spec import Layout

from .. import git_files, privilege, ready, surroundings
from ..manifest import IMAGE_MANIFEST, parse_manifest, read_manifest
from ..places import Places
from . import converge, defaults


def _apply(*reset: str) -> dict[str, Any]:
    report = converge(read_manifest(IMAGE_MANIFEST), Places.of_this_user(), reset=reset)
    report.extend(surroundings.converge_seal(Places.of_this_user()))
    report.notes.extend(make_sidecar(Layout(privilege.HOME)))
    ready.mark_again(report)
    return report._asdict()


def _warn() -> None:
    problems = _apply()["problems"]
    for stream in (sys.stderr, sys.stdout):
        stream.writelines(f"warning: {problem}\n" for problem in problems)


def _plan() -> dict[str, Any]:
    report = converge(read_manifest(IMAGE_MANIFEST), Places.of_this_user(), dry_run=True)
    report.extend(surroundings.converge_seal(Places.of_this_user(), dry_run=True))
    if report.changes and not report.problems:  # only trying shows that a write fails
        report.problems.extend(ready.last("failed_writes"))
    report.notes.extend(last_notes(Layout(privilege.HOME)))
    return report._asdict()


def _plan_start(given: str) -> dict[str, Any]:
    os.environ["HOME"] = privilege.HOME
    report = privilege.hand_over(*privilege.wanted_ids(), dry_run=True)
    manifest = parse_manifest(given) if given else read_manifest(IMAGE_MANIFEST)
    report.extend(converge(manifest, Places.of_this_user(), dry_run=True, vendored=not given))
    report.extend(surroundings.converge_seal(Places.of_this_user(), dry_run=True))
    return report._asdict()


def _settings(reset: list[str]) -> dict[str, Any]:
    return defaults.review(read_manifest(IMAGE_MANIFEST), Places.of_this_user(), reset, lambda: _apply(*reset))


COMMANDS = {
    "apply": _apply,
    "warn": _warn,
    "plan": _plan,
    "plan-start": _plan_start,
    "settings": _settings,
    "git": git_files.write,
}
