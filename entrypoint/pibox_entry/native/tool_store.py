"""Keeps the programs of [tools] in the install's store, where generations share them."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from .. import toolchain
from .layout import Layout, is_done, mark_done, remove

Pins = dict[str, str]  # by the tool's name, as JSON


def place(layout: Layout, name: str, pin: str) -> Path:
    return layout.store / f"{name}-{hashlib.sha256(pin.encode()).hexdigest()[:12]}" / name


def lacking(layout: Layout, pins: Pins) -> list[str]:
    places = {name: place(layout, name, pin) for name, pin in pins.items()}
    return [name for name, each in places.items() if not is_done(each)]


def fill(layout: Layout, pins: Pins, source: dict[str, str]) -> dict[str, str] | None:
    """Installs the missing tools, and returns the first failure. A tool cannot be moved, so it is made in place."""
    for name in lacking(layout, pins):
        prefix = place(layout, name, pins[name])
        remove(prefix.parent)
        try:
            toolchain.install(json.loads(pins[name]), prefix, **source)
        except toolchain.ToolError as error:
            remove(prefix.parent)
            return {"tool": name, "code": error.code, "message": str(error)}
        mark_done(prefix)
    return None


def link_programs(prefix: Path, folder: Path) -> None:
    for launcher in (prefix / toolchain.LAUNCHERS).iterdir():
        (folder / launcher.name).unlink(missing_ok=True)
        (folder / launcher.name).symlink_to(launcher)
