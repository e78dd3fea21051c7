"""Plans packages[]: each vendored package is registered, and what pibox registered goes with its package.

Where the user has another copy of a vendored package, the vendored one loads. No file is moved.
"""

from __future__ import annotations

from typing import Any

from ..exact_json import dumps, same
from ..identity import identity, source_of, switched_off, switched_on, with_source
from ..manifest import Package
from ..places import Places
from ..report import Report
from .observe import Observation
from .plan_settings import merge_defaults

Registered = dict[str, dict[str, Any]]
FILTERS = ("extensions", "skills", "prompts", "themes", "autoload")


def as_object(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"source": entry}


def as_entry(options: dict[str, Any]) -> Any:
    """Returns a string if possible, because pi loads a bare index.ts only from a string entry."""
    return options if len(options) > 1 else options["source"]


def first_entries(entries: list[Any], places: Places) -> dict[str, int]:
    """Returns the index of the first entry for each local path, which is the one that pi uses."""
    found: dict[str, int] = {}
    for index, source in enumerate(map(source_of, entries)):
        kind, path = identity(source, places) if source else ("", "")
        if kind == "local":
            found.setdefault(path, index)
    return found


def plan_packages(
    wanted: list[Package], entries: list[Any], last: Registered, places: Places, report: Report
) -> tuple[list[Any], Registered]:
    """Returns the new packages[], and what to record about it."""
    planned, first, registered = list(entries), first_entries(entries, places), {}
    for package in wanted:
        if package.path in first:
            index, before = first[package.path], last.get(package.path, {})
            planned[index], filters = _filtered(planned[index], package.filters, before.get("filters", {}), report)
            registered[package.path] = {"added": before.get("added") is True, "filters": filters}
        else:
            report.changes.append(f"register {package.path}")
            planned.append(as_entry({"source": package.path, **package.filters}))
            registered[package.path] = {"added": True, "filters": package.filters}
    removed = set()
    for path in (path for path in last if path not in registered and path in first):
        if last[path].get("added") is True:
            report.changes.append(f"unregister {path}")
            removed.add(first[path])
        else:  # the user's own entry, which we found there
            planned[first[path]], _ = _filtered(planned[first[path]], {}, last[path]["filters"], report)
    planned = [entry for index, entry in enumerate(planned) if index not in removed]
    for index in (index for index, entry in enumerate(planned) if source_of(entry) is None):
        report.problems.append(
            f"{places.settings}: packages[{index}] is {dumps(planned[index], None)}, which can stop pi."
        )
    return planned, registered


def _filtered(entry: Any, wanted: dict[str, Any], last: dict[str, Any], report: Report) -> tuple[Any, dict[str, Any]]:
    """The image's filters are defaults, like any other setting."""
    changes: list[str] = []
    last = {kind: patterns for kind, patterns in last.items() if kind != "source"}
    merged, written = merge_defaults(wanted, as_object(entry), last, changes, f"the filter {source_of(entry)}:")
    report.changes.extend(changes)
    return as_entry(merged) if changes else entry, written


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
