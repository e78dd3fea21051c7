"""Which package an entry of packages[] means to pi."""

from __future__ import annotations

import posixpath
from typing import Any

from .places import Places


def source_of(entry: Any) -> str | None:
    """None for what is no entry at all."""
    source = entry.get("source") if isinstance(entry, dict) else entry
    return source if isinstance(source, str) else None


def local_path(source: str, places: Places) -> str:
    """Lexical, as in pi: a symlink to a folder is another package than the folder."""
    path = source.strip()
    if path == "~" or path.startswith("~/"):
        path = places.home + path[1:]
    elif path.startswith("file://"):
        from urllib.parse import unquote, urlsplit  # rare, and slow to import

        path = unquote(urlsplit(path).path)
    return "/" + posixpath.normpath(posixpath.join(places.agent, path)).lstrip("/")
