"""Known packages, and presets of them. Each is a file in templates/: an [entry], then a part of a pibox.toml."""

import posixpath
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pibox.core import resources
from pibox.project.config.entries import Source, identity, parse_source

DIVIDER = re.compile(r"(?m)^# For pibox\.toml:\n+")


@dataclass(frozen=True, eq=False)
class CatalogEntry:
    name: str
    text: str  # what it adds to a pibox.toml
    about: str  # one line for `pibox catalog`
    tested: str = ""  # "real", or "fixture" for a package of the same shape
    includes: list[str] = field(default_factory=list)  # entries that are added with it
    keeps: list[str] = field(default_factory=list)  # where it stores data outside ~/.pi
    advice: str = ""  # one line that `pibox add` prints
    settings_key: str | None = None  # the package's key in settings.json
    loads_as: list[str] = field(default_factory=list)  # for one file in a package: patterns for its name
    # Each has `jq`, a program for settings.json, or `run`, a shell script. Whatever that prints is a warning.
    traps: list[dict[str, str]] = field(default_factory=list)

    @property
    def content(self) -> dict[str, Any]:
        return tomllib.loads(self.text)

    @property
    def package(self) -> dict[str, Any]:
        """Its [packages] table. That is empty for a preset, and for an entry that extends another entry's package."""
        return dict(self.content.get("packages", {}).get(self.name, {}))

    @property
    def for_checks(self) -> dict[str, Any]:
        origin = [posixpath.basename(identity(parse_source(self.package["source"])))] if self.package else []
        names = self.loads_as or [self.name, *origin]
        return {"name": self.name, "names": names, "settings_key": self.settings_key, "traps": self.traps}


def _read(folder: Path) -> dict[str, CatalogEntry]:
    found = {}
    for file in sorted(folder.glob("*.toml")):
        head, text = DIVIDER.split(file.read_text("utf-8"))
        found[file.stem] = CatalogEntry(file.stem, text, **tomllib.loads(head)["entry"])
    return found


@cache
def entries() -> dict[str, CatalogEntry]:
    return _read(resources.TEMPLATES / "catalog")


@cache
def presets() -> dict[str, CatalogEntry]:
    return _read(resources.TEMPLATES / "presets")


def with_included(entry: CatalogEntry) -> list[CatalogEntry]:
    included = (each for name in entry.includes for each in with_included(entries()[name]))
    return list({each.name: each for each in ((entry, *included) if entry.package else (*included, entry))}.values())


def entry_for(source: Source) -> CatalogEntry | None:
    """Finds the entry with this npm name or repository, whatever the version."""
    wanted = identity(source)
    return next(
        (e for e in entries().values() if e.package and identity(parse_source(e.package["source"])) == wanted), None
    )
