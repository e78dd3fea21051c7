"""Adds another pi's settings and API keys to this one's. A value that is there already is kept."""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import Any

from .. import exact_json, settings_file, writing
from ..identity import PATH_SETTINGS, identity, source_of, switched_on
from ..places import Places


class Merger:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.added: list[str] = []
        self.kept: list[str] = []
        self.has_new_key = False
        self.new_settings: dict[str, str] = {}  # the dotted key behind each such item of `added`

    def merge(self, path: str, theirs: dict[str, Any], *, dry_run: bool) -> None:
        """`path` is settings.json or auth.json."""
        has_keys = path.endswith("/auth.json")
        if not dry_run:
            os.makedirs(self.places.agent, exist_ok=True)
        with nullcontext() if dry_run else settings_file.pi_lock(path):
            before = settings_file.read(path)
            ours, count = settings_file.parse(before, path), len(self.added)
            merged = self._keys(ours, theirs) if has_keys else self._settings(ours, theirs, "")
            if len(self.added) > count and not dry_run:
                writing.replace(path, settings_file.serialise(merged, like=before), 0o600 if has_keys else None)

    def _keys(self, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name in theirs if not exact_json.same(ours.get(name), theirs[name])):
            (self.kept if name in ours else self.added).append(f"the API key of {name}")
        self.has_new_key |= any(name not in ours for name in theirs)
        return {**theirs, **ours}

    def _settings(self, ours: dict[str, Any], theirs: dict[str, Any], prefix: str) -> dict[str, Any]:
        merged = dict(ours)
        for key, value in theirs.items():
            if prefix + key == "packages" and isinstance(value, list) and isinstance(ours.get(key, []), list):
                merged[key] = self._packages(ours.get(key, []), value)
            elif key not in ours:
                merged[key] = value
                self.added.append(f"the setting {prefix}{key}")
                self.new_settings[self.added[-1]] = prefix + key
            elif prefix + key in PATH_SETTINGS and isinstance(value, list) and isinstance(ours[key], list):
                # Among these items are the ones that keep an imported extension or skill switched off.
                missing = [item for item in value if isinstance(item, str) and item not in ours[key]]
                merged[key] = [*ours[key], *missing]
                self.added += [f"{item} in the setting {key}" for item in missing]
            elif isinstance(value, dict) and isinstance(ours[key], dict):
                merged[key] = self._settings(ours[key], value, f"{prefix}{key}.")
            elif not exact_json.same(ours[key], value):
                self.kept.append(f"the setting {prefix}{key}")
        return merged

    def _packages(self, ours: list[Any], theirs: list[Any]) -> list[Any]:
        merged = list(ours)
        known = {identity(switched_on(source), self.places) for source in map(source_of, ours) if source}
        for entry in theirs:
            if (source := source_of(entry)) and identity(source, self.places) not in known:
                known.add(identity(source, self.places))
                merged.append(entry)
                self.added.append(f"the package {source}")
        return merged
