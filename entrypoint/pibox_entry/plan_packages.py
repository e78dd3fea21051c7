"""Plans packages[]: each vendored package is registered, and what we registered goes with its package."""

from __future__ import annotations

from typing import Any

from .actions import Report
from .exact_json import dumps
from .identity import identity, source_of
from .manifest import Package
from .places import Places
from .plan_settings import merge_defaults

Registered = dict[str, dict[str, Any]]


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
