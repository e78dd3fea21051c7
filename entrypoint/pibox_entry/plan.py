"""The pure middle of a converge: from a manifest and an observation to what should be on disk."""

from __future__ import annotations

import codecs
from typing import NamedTuple

from . import settings_file
from .actions import Obstacle, Report
from .manifest import Manifest
from .observe import Observation
from .plan_packages import plan_packages
from .plan_settings import merge_defaults
from .record import Record


class Plan(NamedTuple):
    settings: bytes | None  # None where the file stays as it is
    record: Record
    report: Report


def plan(manifest: Manifest, seen: Observation) -> Plan:
    report = Report([], list(seen.notes), [])
    path = seen.places.settings
    settings = settings_file.parse(seen.settings, path)
    entries = settings.get("packages")
    if not isinstance(entries, (list, type(None))):
        raise Obstacle(f'{path}: "packages" is not an array, which stops pi. The file is untouched.')

    settings = merge_defaults(manifest.settings, settings, seen.record.settings, report.changes)
    entries, registered = plan_packages(manifest.packages, entries or [], seen.record.packages, seen.places, report)
    if entries or settings.get("packages"):
        settings["packages"] = entries
    if seen.settings.startswith(codecs.BOM_UTF8):
        report.changes.append("remove the byte order mark from settings.json, as extensions trip on it")

    content = settings_file.serialise(settings, like=seen.settings) if report.changes else None
    return Plan(content, Record(registered, manifest.settings), report)
