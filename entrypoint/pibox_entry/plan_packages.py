"""Plans packages[]: each vendored package is registered, and what we registered goes with its package."""

from __future__ import annotations

from typing import Any

from .actions import Report
from .identity import local_path, source_of
from .manifest import Package
from .places import Places
from .plan_settings import merge_defaults


def plan_packages(
    wanted: list[Package], entries: list[Any], last: dict[str, dict[str, Any]], places: Places, report: Report
) -> tuple[list[Any], dict[str, dict[str, Any]]]:
    """The new array, and what to record of it."""
    missing = {package.path: package for package in wanted}
    dropped = set(last) - set(missing)
    planned = []
    for entry in entries:
        source = source_of(entry)
        path = local_path(source, places) if source else ""
        if path in dropped:
            report.changes.append(f"unregister {path}")
        elif path in missing:  # pi takes the first entry of a package, so that is the one to keep right
            planned.append(_with_filters(entry, missing.pop(path), last.get(path, {}), report))
        else:
            planned.append(entry)
    for package in missing.values():
        report.changes.append(f"register {package.path}")
        planned.append({"source": package.path, **package.filters} if package.filters else package.path)
    return planned, {package.path: dict(package.filters) for package in wanted}


def _with_filters(entry: Any, package: Package, last: dict[str, Any], report: Report) -> Any:
    """The image's filters are defaults, like any other setting."""
    changes: list[str] = []
    current = entry if isinstance(entry, dict) else {"source": entry}
    merged = merge_defaults(package.filters, current, last, changes, f"the filter {package.name}.")
    if not changes:
        return entry
    report.changes.extend(changes)
    return merged if len(merged) > 1 else merged["source"]
