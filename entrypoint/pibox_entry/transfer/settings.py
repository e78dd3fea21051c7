"""Makes the settings of another pi fit the box."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .. import discovery, exact_json
from ..identity import PATH_SETTINGS, identity, source_of, switched_on, with_source
from ..record import NewerRecord, parse_record
from ..urls import without_login
from .old_pi import OldPi
from .paths import PathMap
from .portable import NOT_IN_THE_BOX, SWITCHED_OFF, is_pattern, portable
from .supplied import Supplied
from .survey import AGENT

IN_THE_CONFIG = "the config has it already"


class SettingsFilter:
    def __init__(self, old: OldPi, supplied: Supplied, paths: PathMap, sent: list[str], left: dict[str, str]) -> None:
        """`sent` are the files that go with the settings. `left` gets the reason for each thing that does not."""
        self.old, self.supplied, self.map, self.sent, self.left = old, supplied, paths, sent, left

    def apply(self, settings: dict[str, Any]) -> dict[str, Any]:
        settings, reasons = portable(settings)
        self.left.update(reasons)
        ours = self._written_by_pibox()
        for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
            items = (item for item in settings.pop(key) if source_of(item) and source_of(item) not in ours)
            if kept := [moved for item in items if (moved := self._item(key, item))]:
                settings[key] = kept
        return _without(settings, self.supplied.settings)

    def _written_by_pibox(self) -> set[str]:
        """Returns the items that are for another pibox image."""
        with suppress(ValueError, NewerRecord):
            record = parse_record(discovery.read_small(self.old.places.record)).record
            return {*(path for path, each in record.packages.items() if each.get("added") is True), *record.overrides}
        return set()

    def _item(self, key: str, item: Any) -> Any:
        """Returns an item of `packages`, `skills` or the like as the box needs it, or None."""
        source = switched_on(source_of(item) or "")
        if source in self.supplied.handled:
            return None
        if key != "packages" and is_pattern(source):
            return item
        kind, name = identity(source, self.old.places)
        filters = {each: item[each] for each in item if each != "source"} if isinstance(item, dict) else {}
        if key == "packages" and self.old.is_switched_off(with_source(item, source)):
            reason = SWITCHED_OFF
        elif kind != "local":
            # Other filters are worth an entry, from which converge carries them over.
            is_supplied = f"{kind}:{name}" in self.supplied.packages
            if not is_supplied or (filters and filters != self.supplied.packages[f"{kind}:{name}"]):
                return with_source(item, source)
            reason = IN_THE_CONFIG
        elif (path := self.old.find(source)) and self.supplied.loads(path):
            reason = IN_THE_CONFIG
        elif moved := self._in_the_box(source, name, path):
            return with_source(item, moved)
        else:
            reason = NOT_IN_THE_BOX
        shown = without_login(source)
        self.left[f"the package {shown}" if key == "packages" else f"{shown} in the setting {key}"] = reason
        return None

    def _in_the_box(self, source: str, absolute: str, found: str | None) -> str | None:
        """Returns what the box calls a local path, if the box has it."""
        for spelling in (source, absolute):
            if (mapped := self.map(spelling)) != spelling or self.supplied.reaches(spelling):
                return mapped
        if not found:
            return None
        place = os.path.normpath(f"{AGENT}/{os.path.relpath(found, self.old.agent)}")
        if not any(f"{each}/".startswith(f"{place}/") for each in (*self.sent, *self.supplied.files)):
            return None
        return f"~/{place}" if source.strip().startswith(("/", "file:")) else source


def _without(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Drops the values that are defaults anyway. Once imported they would count as the user's, and stop following."""
    kept = {}
    for key, value in settings.items():
        if key in defaults and isinstance(value, dict) and isinstance(defaults[key], dict):
            kept.update({key: rest} if (rest := _without(value, defaults[key])) else {})
        elif key not in defaults or not exact_json.same(value, defaults[key]):
            kept[key] = value
    return kept
