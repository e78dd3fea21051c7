"""Plans a converge: from a manifest and an observation to what should be on disk. It has no side effects."""

from __future__ import annotations

import codecs
from typing import Any, NamedTuple

from .. import settings_file
from ..identity import source_of
from ..manifest import Manifest
from ..protocol import EntryError
from ..record import Record
from ..report import Report
from .observe import Observation
from .plan_files import Action, plan_files, plan_links
from .plan_packages import plan_entry_copies, plan_file_copies, plan_packages, without_overrides, yielding
from .plan_settings import merge_defaults, reset_defaults


class Plan(NamedTuple):
    settings: bytes | None  # None where the file stays as it is
    actions: list[Action]
    record: Record
    report: Report


def plan(manifest: Manifest, seen: Observation, reset: list[str]) -> Plan:
    """Returns the plan. `reset` names the settings and files to restore to their defaults."""
    report = Report.empty()
    report.extend(seen.report)
    settings, record = _plan_settings_json(manifest, seen, reset, report)
    if seen.settings_bytes.startswith(codecs.BOM_UTF8):
        report.changes.append("remove the byte order mark from settings.json, because some extensions fail on it")
    content = settings_file.serialise(settings, like=seen.settings_bytes) if report.changes else None
    writes, files = plan_files(manifest.files, seen, reset)
    linking, links = plan_links(seen, report)
    actions = [*writes, *linking, *seen.seeds]
    report.changes.extend(action.change for action in actions)
    return Plan(content, actions, record._replace(files=files, links=links), report)


def _plan_settings_json(
    manifest: Manifest, seen: Observation, reset: list[str], report: Report
) -> tuple[dict[str, Any], Record]:
    entries = seen.settings.get("packages")
    if not isinstance(entries, (list, type(None))):
        raise EntryError(f'{seen.places.settings}: "packages" is not an array, which stops pi. The file is untouched.')

    # Removing the whole file is how a user starts over, so that is no deletion of each default.
    last = seen.record.settings if seen.settings_bytes else {}
    settings = without_overrides(seen.settings, seen.record.overrides)
    settings, written = merge_defaults(manifest.settings, settings, last, report.changes)
    settings, written = reset_defaults(manifest.settings, settings, written, reset, report.changes)

    loaded = [package for package in manifest.packages if package.register]
    listed = [package for package in loaded if not package.link]
    entries, registered = plan_packages(listed, entries or [], seen.record.packages, seen.places, report)
    entries, copies = plan_entry_copies(loaded, entries, registered, seen, report)
    settings, overrides = plan_file_copies(settings, yielding(loaded, entries, seen), seen, report)
    if entries or settings.get("packages"):
        settings = {**settings, "packages": entries}

    kept = set(map(source_of, entries))
    dead = (source for source in seen.copies.dead if source in kept)
    report.notes.extend(f"packages[] lists {source}, which does not exist. The entry is kept." for source in dead)
    in_old_order = {key: settings[key] for key in (*seen.settings, *settings) if key in settings}
    return in_old_order, Record(registered, written, {}, {}, copies, overrides)
