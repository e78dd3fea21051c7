"""Finds pi's files in a source, and decides which of them to copy. It only reads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

from ..discovery import read_small
from ..places import OAUTH_FILES
from ..protocol import EntryError

AGENT = ".pi/agent"
HANDOFFS = ".agent/agent-handoff"
OAUTH = "OAuth tokens cannot be shared, because refreshing one logs the other copy out. Log in again in the box"
STAYS = {
    **dict.fromkeys(
        ("npm", "git", "bin", "tools"), "it was installed for the other machine, and pi reinstalls what it needs"
    ),
    **dict.fromkeys(OAUTH_FILES, OAUTH),
    "trust.json": "pi asks again which projects you trust",
    **dict.fromkeys(("pibox", "tmp", "models-store.json", "crashes.json"), ""),  # not the user's, so not worth a word
}


def roots(source: str) -> dict[str, str]:
    """Returns the folders to copy, by their path in a home. `source` is a home, its .pi, or the agent folder."""
    source = os.path.normpath(source)
    if os.path.isdir(f"{source}/{AGENT}"):
        found, home = {".pi": f"{source}/.pi"}, source
    elif _is_agent_folder(f"{source}/agent") or (source.endswith("/.pi") and os.path.isdir(f"{source}/agent")):
        found, home = {".pi": source}, source.removesuffix("/.pi")
    elif _is_agent_folder(source):
        found, home = {AGENT: source}, source.removesuffix(f"/{AGENT}")
    else:
        raise EntryError("There is nothing to import: it is not a home directory, a .pi folder or pi's agent folder.")
    beside = {place: f"{home}/{place}" for place in (".agents/skills", HANDOFFS)}
    return {**found, **{place: path for place, path in beside.items() if os.path.isdir(path)}}


def _is_agent_folder(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in ("sessions", "settings.json", "auth.json"))


def secret_in(place: str, path: str) -> str | None:
    """Recognises a secret by its content, because a copy of auth.json or of a key can have any name."""
    if place.startswith(f"{AGENT}/sessions/") or place in (f"{AGENT}/auth.json", f"{AGENT}/settings.json"):
        return None
    content = read_small(path).lstrip(b"\xef\xbb\xbf \r\n\t")
    if re.match(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----|PuTTY-User-Key-File", content):
        return "a private key"
    is_json = content.startswith((b"{", b"["))
    return OAUTH if is_json and re.search(rb'"refresh(_token|Token)?"\s*:\s*"', content) else None


def files(
    source: str, confined: bool, left: dict[str, str], stays_behind: Callable[[str, str], bool]
) -> Iterator[tuple[str, str]]:
    """Yields each file's path in a home, and its real path. If `confined`, links may not leave the source."""
    within = os.path.realpath(source) + "/" if confined else "/"

    def walk(place: str, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        real, (parent, _, name) = os.path.realpath(path), place.rpartition("/")
        if parent == AGENT and (name in STAYS or name.endswith((".lock", ".pibox-draft"))):
            if STAYS.get(name):
                left[place] = STAYS[name]
        elif not os.path.exists(path) or not f"{real}/".startswith(within) or real in above:
            left[place] = "a link that is broken, circular, or points outside the source"
        elif not os.access(path, os.R_OK):
            left[place] = "you may not read it"
        elif stays_behind(place, path):
            return
        elif os.path.isdir(path):
            for child in sorted(os.listdir(path)):
                yield from walk(f"{place}/{child}", f"{path}/{child}", (*above, real))
        elif secret := secret_in(place, path):
            left[place] = secret
        elif os.path.isfile(path):
            yield place, path

    for place, path in roots(source).items():
        yield from walk(place, path, ())
