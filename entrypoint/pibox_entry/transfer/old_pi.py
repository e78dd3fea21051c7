"""Where another pi keeps its files, and what the paths in its settings mean from here."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import Any, NamedTuple

from .. import discovery
from ..identity import identity, local_path, place_on_disk
from ..places import Places
from . import survey
from .survey import AGENT

SOME_HOME = re.compile(r"(/home/[^/]+|/Users/[^/]+|/root)(?=/)")


class OldPi(NamedTuple):
    agent: str
    home: str
    within: str = "/"  # nothing outside this folder is read

    @classmethod
    def at(cls, source: str, *, confined: bool) -> OldPi:
        """`source` is a home, its .pi, or the agent folder."""
        roots = survey.roots(source)
        agent = roots.get(AGENT) or f"{roots['.pi']}/agent"
        return cls.of(agent, os.path.realpath(source) if confined else "/")

    @classmethod
    def of(cls, agent: str, within: str = "/") -> OldPi:
        is_in_a_home = agent.endswith(f"/{AGENT}")
        return cls(agent, agent.removesuffix(f"/{AGENT}") if is_in_a_home else os.path.expanduser("~"), within)

    @property
    def places(self) -> Places:
        return Places(self.home, self.agent)

    def may_read(self, path: str) -> bool:
        is_within = f"{os.path.realpath(path)}/".startswith(f"{self.within.rstrip('/')}/")
        return is_within and os.path.exists(path)

    def find(self, text: str) -> str | None:
        """Returns the file or folder that a path in the settings names, also if the old home was elsewhere."""
        if "\0" in text:
            return None
        candidates = [path := local_path(text, self.places)]
        if f"/{AGENT}/" in path:
            candidates.append(f"{self.agent}/{path.partition(f'/{AGENT}/')[2]}")
        if (home := SOME_HOME.match(path)) and self.agent.endswith(f"/{AGENT}"):
            candidates.append(self.home + path[home.end() :])
        return next(filter(self.may_read, candidates), None)

    def installed(self, source: str) -> str | None:
        """Returns where the package of an entry of packages[] is."""
        is_local = identity(source, self.places)[0] == "local"
        return self.find(source if is_local else place_on_disk(source, self.places))

    def is_switched_off(self, entry: Any) -> bool:
        """Whether an entry of packages[] is set not to load, or has filters that leave nothing of its package."""
        if not isinstance(entry, dict):
            return False
        if entry.get("autoload") is False:
            return True
        folder = self.installed(entry["source"])
        if not folder or os.path.isfile(folder):  # pi ignores the filters of a single file
            return not folder and all(entry.get(kind) == [] for kind in ("extensions", "skills", "prompts", "themes"))
        manifest = discovery.package_json(folder).get("pi")
        declared = manifest if isinstance(manifest, dict) else discovery.names_in(folder)
        if any(kind in declared and entry.get(kind) != [] for kind in ("skills", "prompts", "themes")):
            return False
        patterns = entry.get("extensions")
        if not isinstance(patterns, list):
            return "extensions" not in declared and not discovery.entry_files(folder) and len(entry) > 1
        files = [os.path.relpath(file, folder) for file in discovery.extension_files(folder)]
        return not patterns or (bool(files) and all(is_excluded(file, patterns) for file in files))


def is_excluded(file: str, patterns: list[Any]) -> bool:
    """Whether one of pi's `-path` or `!glob` items switches this file off."""

    def marked(sign: str) -> list[str]:
        return [each[1:].removeprefix("./") for each in patterns if isinstance(each, str) and each.startswith(sign)]

    spellings = (file, os.path.basename(file))
    is_matched = any(fnmatch.fnmatchcase(name, glob) for glob in marked("!") for name in spellings)
    return file in marked("-") or (is_matched and file not in marked("+"))
