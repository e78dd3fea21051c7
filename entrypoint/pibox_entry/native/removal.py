"""Uninstalls: first undoes the recorded changes in pi's folder, then deletes the install's own files."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .. import settings_file, writing
from ..converge import converge
from ..manifest import Manifest
from ..places import Places
from ..protocol import EntryError
from ..record import NewerRecord, parse_record
from ..report import Report
from .layout import OWN, Layout, remove

NOTHING = Manifest("", [], {}, {})


def absent_so_far(places: Places) -> list[str]:
    """Returns the files and folders that do not exist yet, and that a first converge will create."""
    absent = [path for path in _containers(places) if not os.path.lexists(path)]
    with suppress(EntryError, OSError):
        if "packages" not in settings_file.parse(settings_file.read(places.settings), places.settings):
            absent.append("packages")
    return absent


def _containers(places: Places) -> list[str]:
    folders = [f"{places.agent}/extensions", f"{places.agent}/skills", places.agent, os.path.dirname(places.agent)]
    return [places.settings, *folders]


def uninstall(layout: Layout, places: Places, *, dry_run: bool) -> dict[str, Any]:
    report, was_registered = Report.empty(), "made" in layout.state or os.path.lexists(layout.current)
    if was_registered:
        _require_record(places, layout)
        report = converge(NOTHING, places, dry_run=dry_run)
    if not report.problems:
        kept = ", except for the packages' data in its `writable` folder" if (layout.root / "writable").exists() else ""
        report.changes.append(f"remove {layout.root}{kept}")
        if not dry_run:
            for name in OWN:
                remove(layout.root / name)
            if was_registered:
                os.unlink(places.record)
                _tidy(places, layout.state.get("made", []))
            with suppress(OSError):  # what else is there is not ours
                layout.root.rmdir()
                layout.root.parent.rmdir()
    return report._asdict()


def _require_record(places: Places, layout: Layout) -> None:
    try:
        with open(places.record, "rb") as file:
            parse_record(file.read())
    except (OSError, ValueError, RecursionError, NewerRecord) as error:
        cause = "is from a newer pibox" if isinstance(error, NewerRecord) else "is missing or unreadable"
        raise EntryError(
            f"{places.record} {cause}, so nothing is removed. To uninstall by hand, remove the paths under "
            f"{layout.root} from {places.settings}, and delete that folder."
        ) from None


def _tidy(places: Places, made: list[str]) -> None:
    """Deletes the files and folders that pibox created, if they are empty again."""
    with settings_file.pi_lock(places.settings):
        content = settings_file.read(places.settings)
        settings = settings_file.parse(content, places.settings)
        if "packages" in made and settings.get("packages") == []:
            del settings["packages"]
            writing.replace(places.settings, settings_file.serialise(settings, like=content))
        if places.settings in made and content and not settings and not os.path.islink(places.settings):
            os.unlink(places.settings)
    for folder in [places.ours, *(path for path in _containers(places) if path in made)]:
        with suppress(OSError):
            os.rmdir(folder)
