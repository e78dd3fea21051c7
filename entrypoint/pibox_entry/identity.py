"""Which package an entry of packages[] means to pi."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from .places import Places

PATH_SETTINGS = ("packages", "extensions", "skills", "prompts", "themes")  # arrays whose items may be paths
SHORTCUTS = {"github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org"}
# To pi this is a local path that does not exist: nothing is loaded, and nothing is installed. Filters would not do:
# pi installs a missing npm or git entry whatever they say, and ignores them on a single file.
_OFF = "pibox-off("


def source_of(entry: Any) -> str | None:
    """Returns an entry's source, or None if the entry is invalid."""
    source = entry.get("source") if isinstance(entry, dict) else entry
    return source if isinstance(source, str) and source.strip() else None


def with_source(entry: Any, source: str) -> Any:
    return {**entry, "source": source} if isinstance(entry, dict) else source


def switched_off(source: str) -> str:
    return f"{_OFF}{source})"


def switched_on(source: str) -> str:
    return source[len(_OFF) : -1] if source.startswith(_OFF) and source.endswith(")") else source


def identity(source: str, places: Places) -> tuple[str, str]:
    """Returns ("npm", name), ("git", host/path) or ("local", absolute path)."""
    if source.startswith("npm:"):
        spec = source[4:].strip()
        return "npm", spec[:1] + spec[1:].partition("@")[0]
    if source.strip().startswith(("git:", "http://", "https://", "ssh://")) and (found := repository(source)):
        return "git", found
    return "local", local_path(source, places)


def repository(address: str) -> str | None:
    """Returns host/path for any way of writing a repository, in a source or in a package.json."""
    address = re.sub(r"^git(\+|:(?!//))\s*", "", address.strip())
    if url := re.match(r"\w+://(?:[^/@]*@)?([^/:]+)(?::\d*)?[/:](.*)", address):
        host, path = url[1].lower(), url[2]
    elif short := re.match(r"(?:git@)?([^/:]+):(?!\d+/)(.+)", address):
        host, path = SHORTCUTS.get(short[1], short[1]), short[2]
    elif re.fullmatch(r"[^/.]+/[^/@#]+([@#].*)?", address):
        host, path = "github.com", address
    else:
        host, _, path = address.partition("/")
    path = re.split("[@#]", path)[0].strip("/")
    if host.removeprefix("www.") in ("github.com", "bitbucket.org"):  # also the address of a page in it
        host, path = host.removeprefix("www."), re.sub(r"^([^/]+/[^/]+)/(tree|src)/.*", r"\1", path)
    return f"{host}/{path.removesuffix('.git')}" if "/" in path and ".." not in path.split("/") else None


def local_path(source: str, places: Places) -> str:
    """Makes a path absolute without following symlinks. To pi, a link to a folder is a different package."""
    path = source.strip()
    if path == "~" or path.startswith("~/"):
        path = places.home + path[1:]
    elif path.startswith("file://"):
        from urllib.parse import unquote  # rare, and slow to import

        path = "/" + unquote(re.split("[?#]", path)[0][7:].partition("/")[2])
    return "/" + posixpath.normpath(posixpath.join(places.agent, path)).lstrip("/")


def place_on_disk(source: str, places: Places) -> str:
    kind, name = identity(source, places)
    return {"npm": f"{places.agent}/npm/node_modules/", "git": f"{places.agent}/git/", "local": ""}[kind] + name
