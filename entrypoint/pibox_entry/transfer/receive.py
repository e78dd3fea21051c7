"""Takes a sender's stream into a home. It overwrites nothing, so it can be run again."""

from __future__ import annotations

import json
import os
import shutil
import tarfile
from contextlib import nullcontext
from typing import IO, Any

from .. import exact_json, settings_file, writing
from ..actions import Obstacle
from ..identity import identity, source_of, switched_on
from ..places import Places
from .send import AUTH, SETTINGS, SUMMARY
from .survey import AGENT, HANDOFFS

KINDS = {f"{AGENT}/sessions/": "transcripts", f"{HANDOFFS}/": "handoffs", ".agents/skills/": "skills"}
KINDS.update({f"{AGENT}/{kind}/": kind for kind in ("skills", "extensions", "prompts", "themes")})


class Receiver:
    def __init__(self, places: Places, *, dry_run: bool) -> None:
        self.places, self.dry_run = places, dry_run
        self.copied: dict[str, int] = {}
        self.other: list[str] = []  # the copied files that are of no known kind
        self.added: list[str] = []  # settings and keys
        self.kept: list[str] = []  # what the box has otherwise
        self.identical = 0
        self.problems: list[str] = []

    def receive(self, stream: IO[bytes]) -> dict[str, Any]:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                content = tar.extractfile(member)
                if content and member.name == SUMMARY:
                    summary = json.load(content)
                    own = {key: getattr(self, key) for key in ("copied", "other", "added", "kept", "identical")}
                    return {**summary, **own, "problems": summary["problems"] + self.problems}
                try:
                    if content:
                        self._merge(member, content) if member.name in (SETTINGS, AUTH) else self._copy(member, content)
                except Obstacle as obstacle:
                    self.problems.append(str(obstacle))
        raise Obstacle("The source's files did not all arrive.")

    def _path(self, place: str) -> str:
        return (
            self.places.agent + place[len(AGENT) :] if place.startswith(f"{AGENT}/") else f"{self.places.home}/{place}"
        )

    def _copy(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        path = self._path(member.name)
        if _is_switched_off(path) or _is_blocked(path):
            self.kept.append(f"~/{member.name}")
        elif os.path.lexists(path):
            if _same_content(path, content):
                self.identical += 1
            else:
                self.kept.append(f"~/{member.name}")
        else:
            if not self.dry_run:
                _create(path, member, content)
            kind = next((kind for start, kind in KINDS.items() if member.name.startswith(start)), "other")
            self.copied[kind] = self.copied.get(kind, 0) + 1
            self.other += [f"~/{member.name}"] if kind == "other" else []

    def _merge(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        path, theirs = self._path(member.name), exact_json.loads(content.read().decode())
        if not self.dry_run:
            os.makedirs(self.places.agent, exist_ok=True)
        with nullcontext() if self.dry_run else settings_file.pi_lock(path):
            before = settings_file.read(path)
            ours, count = settings_file.parse(before, path), len(self.added)
            merged = self._keys(ours, theirs) if member.name == AUTH else self._settings(ours, theirs, "")
            if len(self.added) > count and not self.dry_run:
                writing.replace(
                    path, settings_file.serialise(merged, like=before), 0o600 if member.name == AUTH else None
                )

    def _keys(self, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name in theirs if not exact_json.same(ours.get(name), theirs[name])):
            (self.kept if name in ours else self.added).append(f"the API key of {name}")
        return {**theirs, **ours}

    def _settings(self, ours: dict[str, Any], theirs: dict[str, Any], prefix: str) -> dict[str, Any]:
        merged = dict(ours)
        for key, value in theirs.items():
            if prefix + key == "packages" and isinstance(value, list) and isinstance(ours.get(key, []), list):
                merged[key] = self._packages(ours.get(key, []), value)
            elif key not in ours:
                merged[key] = value
                self.added.append(f"the setting {prefix}{key}")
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


def _is_switched_off(path: str) -> bool:
    return not os.path.lexists(path) and os.path.lexists(f"{path}.off")


def _is_blocked(path: str) -> bool:
    """Whether a file is in the way of the path, or a link leads it into the image's own folders."""
    while not os.path.lexists(path := os.path.dirname(path)):
        pass
    return not os.path.isdir(path) or os.path.realpath(path).startswith("/opt/")


def _same_content(path: str, content: IO[bytes]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        while (block := content.read(2**20)) == file.read(2**20):
            if not block:
                return True
    return False


def _create(path: str, member: tarfile.TarInfo, content: IO[bytes]) -> None:
    """Creates a file atomically, and never replaces one that has appeared in the meantime."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = os.path.join(os.path.dirname(path), writing.DRAFT)
    if os.path.lexists(draft):
        os.unlink(draft)
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), member.mode | 0o600)
            shutil.copyfileobj(content, file)
        os.utime(draft, (member.mtime, member.mtime))
        os.link(draft, path)
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)
