"""Takes a sender's stream into a home, in two steps. It overwrites only placeholders, so it can be run again.

`stage` puts the new files into a folder on the same volume, and changes nothing else. `finish` links them into place
and merges the settings. That needs almost no room, and continues where a killed one stopped.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import tarfile
from contextlib import suppress
from typing import IO, Any

from .. import exact_json
from ..discovery import file_state, read_small
from ..manifest import MODELS
from ..models import unsealed
from ..places import Places
from ..protocol import EntryError
from .merge import Merger
from .placeholders import is_placeholder
from .send import AUTH, SETTINGS, SUMMARY
from .survey import AGENT, HANDOFFS

STAGED = ".pibox-importing"
PATH_LIMIT, NAME_LIMIT = 4096, 255
KINDS = {f"{AGENT}/sessions/": "transcripts", f"{HANDOFFS}/": "handoffs", ".agents/skills/": "skills"}
KINDS.update({f"{AGENT}/{kind}/": kind for kind in ("skills", "extensions", "prompts", "themes")})


class Receiver:
    def __init__(self, places: Places, *, dry_run: bool = False) -> None:
        self.places, self.dry_run = places, dry_run
        self.folder = f"{places.home}/{STAGED}"
        self.staged: list[str] = []  # the place of each staged file, whose name is its index here
        self.placeholders: dict[str, str | None] = {}  # the digest of each one that a staged file replaces
        self.merger = Merger(places)
        self.copied: dict[str, int] = {}
        self.other: list[str] = []  # the copied files that are of no known kind
        self.kept: list[str] = []  # what the box has otherwise
        self.identical = 0
        self.problems: list[str] = []

    def stage(self, stream: IO[bytes]) -> dict[str, Any]:
        """Returns what the import will do."""
        if not self.dry_run:
            self.discard()
            os.mkdir(self.folder, 0o700)
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if not (content := tar.extractfile(member)):
                    continue
                if member.name == SUMMARY:
                    return self._conclude(json.load(content))
                if member.name in (SETTINGS, AUTH):
                    self._take_settings(member, content)
                else:
                    self._take(member, content)
        raise EntryError("The source's files did not all arrive.")

    def finish(self) -> None:
        if os.path.exists(index := f"{self.folder}/index"):
            with open(index, encoding="utf-8") as file:
                places: list[str] = json.load(file)
            placeholders = json.loads(read_small(f"{self.folder}/placeholders") or "{}")
            for number, place in enumerate(places):
                staged, path = f"{self.folder}/{number}", self._path(place)
                if place in placeholders and file_state(path) == placeholders[place]:
                    os.unlink(path)
                if place in (SETTINGS, AUTH):
                    with open(staged, encoding="utf-8") as file, suppress(EntryError):  # `stage` has reported it
                        self.merger.merge(path, exact_json.loads(file.read()), dry_run=False)
                elif not (os.path.lexists(path) or _is_blocked(path)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.link(staged, path)  # which never replaces a file that has appeared in the meantime
        self.discard()

    def discard(self) -> None:
        if os.path.lexists(index := f"{self.folder}/index"):  # first, so that it never names a file that is gone
            os.unlink(index)
        if os.path.lexists(self.folder):
            shutil.rmtree(self.folder)

    def _conclude(self, summary: dict[str, Any]) -> dict[str, Any]:
        if not self.dry_run:
            for name, content in (("placeholders", self.placeholders), ("index", self.staged)):
                with open(f"{self.folder}/{name}", "w", encoding="utf-8") as file:
                    json.dump(content, file)
        identical = self.identical + summary["identical"]
        own = {"copied": self.copied, "other": self.other, "identical": identical, "added": self.merger.added}
        own["facts"] = {
            **summary["facts"],
            "has_new_key": self.merger.has_new_key,
            "settings": self.merger.new_settings,
        }
        return {**summary, **own, "kept": self.kept + self.merger.kept, "problems": summary["problems"] + self.problems}

    def _path(self, place: str) -> str:
        return (
            self.places.agent + place[len(AGENT) :] if place.startswith(f"{AGENT}/") else f"{self.places.home}/{place}"
        )

    def _take(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        path = self._path(member.name)
        own = None  # of a file that has the gateway's lines in it, the part that is the user's
        if member.name == MODELS:
            with suppress(EntryError):
                own = unsealed(self.places)
        if member.size and (own == b"" or is_placeholder(member.name, path)):
            self.placeholders[member.name] = file_state(path)
        if _is_switched_off(path) or _is_blocked(path):
            self.kept.append(f"~/{member.name}")
        elif os.path.lexists(path) and member.name not in self.placeholders:
            if content.read() == own if own else _same_content(path, content):
                self.identical += 1
            else:
                self.kept.append(f"~/{member.name}")
        else:
            self._stage_file(member, content)
            kind = next((kind for start, kind in KINDS.items() if member.name.startswith(start)), "other")
            self.copied[kind] = self.copied.get(kind, 0) + 1
            self.other += [f"~/{member.name}"] if kind == "other" else []

    def _take_settings(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        text = content.read()
        try:
            self.merger.merge(self._path(member.name), exact_json.loads(text.decode()), dry_run=True)
        except EntryError as error:
            self.problems.append(str(error))
        else:
            self._stage_file(member, io.BytesIO(text))

    def _stage_file(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        if self.dry_run:
            return
        _require_creatable(self._path(member.name))
        with open(staged := f"{self.folder}/{len(self.staged)}", "xb") as file:
            os.fchmod(file.fileno(), member.mode | 0o600)
            shutil.copyfileobj(content, file)
        os.utime(staged, (member.mtime, member.mtime))
        self.staged.append(member.name)


def _nearest_above(path: str) -> str:
    while not os.path.lexists(path := os.path.dirname(path)):
        pass
    return path


def _require_creatable(path: str) -> None:
    """Finds now whatever would stop `finish` halfway."""
    if len(encoded := os.fsencode(path)) >= PATH_LIMIT or max(map(len, encoded.split(b"/"))) > NAME_LIMIT:
        raise EntryError(f"{path[:100]}... is over the limit of 4,095 bytes for a path, or of 255 for a name.")
    if not os.access(above := _nearest_above(path), os.W_OK | os.X_OK):
        raise EntryError(f"The box's user cannot write {above}.")


def _is_switched_off(path: str) -> bool:
    return not os.path.lexists(path) and os.path.lexists(f"{path}.off")


def _is_blocked(path: str) -> bool:
    """Whether a file is in the way of the path, or a link leads it into the image's own folders."""
    above = _nearest_above(path)
    return not os.path.isdir(above) or os.path.realpath(above).startswith("/opt/")


def _same_content(path: str, content: IO[bytes]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        while (block := content.read(2**20)) == file.read(2**20):
            if not block:
                return True
    return False
