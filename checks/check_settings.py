"""Checks the packages[] array with jq. A package's name anywhere else in the file does not count."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .expected import Package, advise
from .settings import Settings, entry_of
from .verdicts import Say, fail, warn

Entries = Callable[[], list[dict[str, Any]]]


def check_valid(settings: Settings, entries: Entries, say: Say) -> None:
    if settings.fault:
        fail(settings.fault)
    if bad := [entry for entry in entries() if entry["identity"] is None]:
        fail(f"{settings.path}: packages[{bad[0]['index']}] is {json.dumps(bad[0]['entry'])}, which can stop pi.")
    say(f"{settings.path} is valid")


def check_registered(listed: Package, entries: Entries, say: Say) -> None:
    entry = entry_of(listed, entries())
    if entry is None:
        fail(f"packages[] has no entry for {listed.path}. To register it again, run `{advise('up')}`.")
    if entry["filters"] != listed.filters:
        how = "switched off" if entry["off"] else "filtered differently than in pibox.toml"
        warn(f"It is {how} by packages[{entry['index']}]: {json.dumps(entry['entry'])}")
    others = (f"npm:{listed.npm_name}", f"git:{listed.repository}")
    if copy := next((other for other in entries() if other["identity"] in others and not other["off"]), None):
        warn(f"packages[{copy['index']}] is another copy of it: {json.dumps(copy['entry'])}")
    say(f"packages[{entry['index']}] is {listed.path}")
