"""Where the user has another copy of a vendored package, the vendored one loads. No file is moved."""

from __future__ import annotations

from typing import Any

from .actions import Report
from .exact_json import same
from .identity import source_of, switched_off, switched_on, with_source
from .manifest import Package
from .observe import Observation
from .plan_packages import Registered, as_entry, as_object, first_entries

FILTERS = ("extensions", "skills", "prompts", "themes", "autoload")


def _filters(entry: Any) -> dict[str, Any]:
    return {kind: value for kind, value in as_object(entry).items() if kind in FILTERS}


def _loads_extensions(entry: Any) -> bool:
    filters = _filters(entry)
    return filters.get("extensions") != [] and (filters.get("autoload") is not False or "extensions" in filters)


def yielding(packages: list[Package], entries: list[Any], seen: Observation) -> set[str]:
    """Returns the packages whose extensions are switched off. The user may run their own copy of those."""
    first = first_entries(entries, seen.places)
    return {p.name for p in packages if not p.link and not _loads_extensions(entries[first[p.path]])}


def plan_entry_copies(
    packages: list[Package], entries: list[Any], registered: Registered, seen: Observation, report: Report
) -> tuple[list[Any], dict[str, str]]:
    """Returns the new packages[], and the sources that are switched off in it."""
    planned = list(entries)
    copies: dict[str, str] = {}
    by_name, first = {package.name: package for package in packages}, first_entries(entries, seen.places)
    yields, already_there = (
        yielding(packages, entries, seen),
        first_entries(seen.settings.get("packages") or [], seen.places),
    )
    for index, written in enumerate(map(source_of, entries)):
        source = switched_on(written or "")
        name, is_off = seen.copies.entries.get(source, ""), source != (written or "")
        if name not in by_name and is_off:
            report.changes.append(f"switch {source} on again")
            planned[index] = with_source(entries[index], source)
        elif name in by_name and (is_off or name not in yields):
            package = by_name[name]
            if not is_off:
                report.changes.append(f"switch off {source}, another copy of {name}")
                report.notes.append(f"{source} is switched off in packages[]: {package.path} loads in its place.")
                planned[index] = with_source(entries[index], switched_off(source))
                # A copy that the user keeps switched off beside the vendored one says nothing about that one.
                speaks = package.path not in already_there or _loads_extensions(entries[index])
                if speaks and name not in copies.values() and not package.link and package.path == package.root:
                    ours = first[package.path]
                    planned[ours] = _inherit(planned[ours], entries[index], registered[package.path]["filters"], report)
            copies[source] = name
    return planned, copies


def _inherit(ours: Any, theirs: Any, written: dict[str, Any], report: Report) -> Any:
    """The user's filters win over the image's, but not over those that the user gave our own entry."""
    if not _filters(theirs) or not same(_filters(ours), written):
        return ours
    report.changes.append(f"carry the filters of {source_of(theirs)} over to {source_of(ours)}")
    return as_entry({**as_object(ours), **_filters(theirs)})


def without_overrides(settings: dict[str, Any], overrides: dict[str, str]) -> dict[str, Any]:
    """Returns the settings without the items that pibox added to `extensions`."""
    items = settings.get("extensions")
    if not isinstance(items, list) or not any(isinstance(item, str) and item in overrides for item in items):
        return settings
    rest = [item for item in items if not (isinstance(item, str) and item in overrides)]
    return {**settings, "extensions": rest} if rest else {k: v for k, v in settings.items() if k != "extensions"}


def plan_file_copies(
    settings: dict[str, Any], yields: set[str], seen: Observation, report: Report
) -> tuple[dict[str, Any], dict[str, str]]:
    """Adds the overrides that switch copies off. Returns the new settings, and those overrides."""
    items, last = settings.get("extensions") or [], seen.record.overrides
    needed = {f"-{file}": name for file, name in seen.copies.files.items() if name not in yields or f"-{file}" in last}
    if not isinstance(items, list):
        if needed:
            report.problems.append(
                f'{seen.places.settings}: "extensions" is not an array, so a copy cannot be switched off.'
            )
        return settings, {}
    overrides = {override: name for override, name in needed.items() if override not in items}
    on_disk = seen.settings.get("extensions")
    on_disk = on_disk if isinstance(on_disk, list) else []
    for override, name in needed.items():
        if override not in on_disk:
            report.notes.append(f'{override[1:]} is switched off in "extensions": {name} loads in its place.')
            report.changes.append(f"switch off {override[1:]}, another copy of {name}")
    report.changes.extend(f"switch {old[1:]} on again" for old in last if old not in needed and old in on_disk)
    return {**settings, "extensions": [*items, *overrides]} if overrides else settings, overrides
