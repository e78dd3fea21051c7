"""Old workspace paths, and the folder names that pi and pi-handoff make of them."""

from __future__ import annotations

import hashlib
import re
from typing import Any

SLUG_LIMIT = 200


class PathMap:
    def __init__(self, pairs: list[list[str]]) -> None:
        self.pairs = sorted(pairs, key=lambda pair: -len(pair[0]))  # the most exact one wins
        self.used: set[str] = set()

    def __call__(self, path: str) -> str:
        for old, new in self.pairs:
            rest = path[len(old) :]
            if path.startswith(old) and rest[:1] in ("", "/", "\\"):
                self.used.add(old)
                return new + (rest if old.startswith("/") else rest.replace("\\", "/"))  # from Windows
        return path

    def everywhere(self, data: Any) -> Any:
        """Maps each string and each key of some JSON."""
        if isinstance(data, dict):
            return {self(key): self.everywhere(item) for key, item in data.items()}
        if isinstance(data, list):
            return list(map(self.everywhere, data))
        return self(data) if isinstance(data, str) else data


def session_folder(cwd: str) -> str:
    return "--" + re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", cwd)) + "--"


def handoff_folder(project: str) -> str:
    flat = re.sub(r"[^A-Za-z0-9._-]+", "-", project)
    if len(flat) <= SLUG_LIMIT:
        return flat
    return f"{flat[-SLUG_LIMIT:]}-{hashlib.sha256(project.encode()).hexdigest()[:8]}"
