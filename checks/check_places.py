"""Warns of packages that are on disk or configured, but are not loaded as the user would expect."""

from __future__ import annotations

import fnmatch
import posixpath
import shlex

import pytest
from testinfra.host import Host

from .expected import Known, expected
from .places import Places
from .settings import Settings
from .verdicts import Say, could_not_ask, skipped, warn

PI_BUILT_IN = ("compaction", "retry", "terminal", "images", "markdown", "warnings", "notices", "codemode")


def check_entries(places: Places, say: Say) -> None:
    odd = [item for item in places.items if item.state in ("duplicate", "dead", "idle", "unregistered")]
    if odd:
        warn(" ".join(f"{item.source} is {item.state}: {item.note}" for item in odd))
    say("no entry is a duplicate or points to a missing package")


def check_project(places: Places, say: Say) -> None:
    if not (guarded := ", ".join(places.disk.guarded)) or not places.report:
        pytest.skip()
    if places.report["project"][0]["name"] != "trusted":
        skipped(
            f"pi does not trust this project, so it skips the project's {guarded}. To trust it, start pi and "
            "answer its question."
        )
    say(f"pi trusts this project, with its {guarded}")


def check_configured(places: Places, settings: Settings, say: Say) -> None:
    if not places.report:
        could_not_ask("pi did not start.")
    present = {posixpath.basename(name) for each in expected().packages for name in (each.name, each.npm_name or "")}
    present |= {posixpath.basename(item.name) for item in places.items}
    unread = []
    for key in (key for key, value in settings.content.items() if isinstance(value, dict)):
        known = [name for each in expected().catalog if each.settings_key == key for name in each.names]
        # pi's own blocks, such as `compaction`, are named like many a package.
        is_a_packages = known or key.startswith("pi-") or (key not in PI_BUILT_IN and {key, f"pi-{key}"} & present)
        if is_a_packages and not _runs([key, f"pi-{key}", *known], places):
            unread.append(f'"{key}"')
    if unread:
        warn(
            f"settings.json configures {', '.join(unread)}, but pi has loaded no such package, so those settings "
            "have no effect."
        )
    say("each package that settings.json configures is loaded")


def check_traps(known: Known, places: Places, settings: Settings, host: Host, say: Say) -> None:
    if settings.fault or not _runs(known.names, places):
        pytest.skip()
    found = []
    for trap in known.traps:
        if "jq" in trap:
            found += settings.query(trap["jq"])
        else:
            found += host.check_output(shlex.join(["sh", "-c", trap["run"]])).splitlines()
    if found:
        warn(" ".join(map(str, found)))
    say("none of the known mistakes with this package was found")


def _runs(patterns: list[str], places: Places) -> bool:
    running = places.running
    return any(fnmatch.filter(running, pattern) for pattern in patterns)
