"""Writes a source's files as a tar stream, already as the box should have them. No OAuth token gets into it."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import tarfile
from contextlib import suppress
from typing import IO, Any

from .. import discovery, exact_json, settings_file, writing
from ..protocol import EntryError
from . import survey
from .old_pi import OldPi
from .paths import PathMap, handoff_folder, session_folder
from .placeholders import is_placeholder
from .settings import IN_THE_CONFIG, SettingsFilter
from .supplied import NOTHING, Supplied
from .survey import AGENT, HANDOFFS

SUMMARY = "summary.json"  # the last member, so its arrival says that the stream is whole
SETTINGS, AUTH, SESSIONS = f"{AGENT}/settings.json", f"{AGENT}/auth.json", f"{AGENT}/sessions"
SESSION = re.compile(rf"({SESSIONS}/[^/]+)/(([^/]+)(?:\.jsonl|/.+))")  # a transcript, or a file in its folder
HANDOFF = re.compile(rf"{HANDOFFS}/([^/]+)/(.+)")
HEADER_LIMIT = 2**16


class _Joined(io.BufferedIOBase):
    """A new first line, then the rest of a file."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self.head, self.rest = io.BytesIO(head), rest

    def read(self, size: int | None = -1) -> bytes:
        first = self.head.read(size)
        return first + self.rest.read((size or 0) - len(first))


class Sender:
    def __init__(
        self, source: str, pairs: list[list[str]], home: str, *, confined: bool, supplied: Supplied = NOTHING
    ) -> None:
        self.home, self.map, self.supplied = home, PathMap(pairs), supplied
        self.old = OldPi.at(source, confined=confined)
        self.identical = 0  # files that the config puts there
        self.left: dict[str, str] = {}
        self.left_logins: list[str] = []
        self.problems: list[str] = []
        self.workspaces: dict[str, int] = {}
        self.files = dict(survey.files(source, confined, self.left, self._stays_behind))
        if supplied.project:
            self.files = {place: path for place, path in self.files.items() if self._is_for(supplied.project, place)}
        self.moved = {place: self._new_place(place) for place in self.files}

    def send(self, sink: IO[bytes]) -> None:
        with tarfile.open(fileobj=sink, mode="w|") as tar:
            for place, path in self.files.items():
                with open(path, "rb") as file:
                    found = os.fstat(file.fileno())
                    try:
                        head = self._rewritten(place, file)
                    except EntryError as error:
                        self.problems.append(str(error))
                        continue
                    member = tarfile.TarInfo(self.moved[place])
                    member.size = len(head) + max(0, found.st_size - file.tell())
                    member.mode, member.mtime = found.st_mode & 0o777, found.st_mtime
                    tar.addfile(member, _Joined(head, file))
            unused = [old for old, _ in self.map.pairs if old not in self.map.used]
            summary = {"left": self.left, "problems": self.problems, "workspaces": self.workspaces, "unused": unused}
            summary["facts"] = {"left_logins": self.left_logins}  # for the host to act on. The rest is shown
            member = tarfile.TarInfo(SUMMARY)
            member.size = len(content := json.dumps({**summary, "identical": self.identical}).encode())
            tar.addfile(member, io.BytesIO(content))

    def _stays_behind(self, place: str, path: str) -> bool:
        if self.supplied.only_transcripts and not any(
            f"{place}/".startswith(f"{store}/") or store.startswith(f"{place}/") for store in (SESSIONS, HANDOFFS)
        ):
            return True
        if place in self.supplied.handled or (place.startswith(f"{HANDOFFS}/") and is_placeholder(place, path)):
            return True
        if self.supplied.has_file(place, path):
            self.identical += 1
            return True
        if os.path.dirname(place) in (f"{AGENT}/extensions", f"{AGENT}/skills") and self.supplied.loads(path):
            self.left[place] = IN_THE_CONFIG
            return True
        return False

    def _is_for(self, project: str, place: str) -> bool:
        if session := SESSION.fullmatch(place):
            folder = self._cwd_of(f"{session[1]}/{session[3]}.jsonl")
        elif handoff := HANDOFF.fullmatch(place):
            folder = self._project_of(self.files[place].removesuffix(f"/{handoff[2]}"))
        else:
            return not place.startswith(f"{SESSIONS}/")
        return f"{self.map(folder or '')}/".startswith(f"{project}/")

    def move_within(self) -> None:
        """Applies the map to the source itself, which is the box's own home. It can be repeated."""
        for place, path in self.files.items():
            new = f"{self.home}/{self.moved[place]}"
            os.makedirs(os.path.dirname(new), exist_ok=True)
            with open(path, "rb") as old:
                if head := self._rewritten(place, old):
                    with open(draft := f"{new}{writing.DRAFT}", "wb") as file:
                        file.write(head)
                        shutil.copyfileobj(old, file)
                    shutil.copystat(path, draft)
                    os.replace(draft, new)
        # A transcript goes last, because it says where the files in the folder of its name belong.
        for place in sorted(self.files, key=lambda place: place.endswith((".jsonl", "/meta.json"))):
            path, new = self.files[place], f"{self.home}/{self.moved[place]}"
            if place != self.moved[place]:
                os.unlink(path) if os.path.exists(new) else os.rename(path, new)
                with suppress(OSError):  # it is not empty yet
                    os.removedirs(os.path.dirname(path))

    def _new_place(self, place: str) -> str:
        if session := SESSION.fullmatch(place):
            transcript = f"{session[1]}/{session[3]}.jsonl"
            if cwd := self._cwd_of(transcript):
                if place == transcript:
                    self.workspaces[self.map(cwd)] = self.workspaces.get(self.map(cwd), 0) + 1
                if self.map(cwd) != cwd:
                    return f"{SESSIONS}/{session_folder(self.map(cwd))}/{session[2]}"
        elif handoff := HANDOFF.fullmatch(place):
            project = self._project_of(self.files[place].removesuffix(f"/{handoff[2]}"))
            if project and self.map(project) != project:
                return f"{HANDOFFS}/{handoff_folder(self.map(project))}/{handoff[2]}"
        return place

    def _cwd_of(self, transcript: str) -> str | None:
        if transcript not in self.files:
            return None
        with open(self.files[transcript], "rb") as file:
            cwd = _header(file).get("cwd")
        return cwd if isinstance(cwd, str) else None

    def _project_of(self, store: str) -> str | None:
        """pi-handoff notes it in the meta.json of each branch."""
        metas = (_object(discovery.read_small(f"{store}/{branch}/meta.json")) for branch in discovery.names_in(store))
        return next((meta["projectPath"] for meta in metas if isinstance(meta.get("projectPath"), str)), None)

    def _rewritten(self, place: str, file: IO[bytes]) -> bytes:
        """Reads the start of `file` if that has to change, and returns its replacement."""
        if place in (SETTINGS, AUTH):
            content = settings_file.parse(settings_file.read(self.files[place]), f"The source's {place}")
            file.seek(0, os.SEEK_END)
            if place == AUTH:
                return exact_json.encode(self._keys(content))
            kept = SettingsFilter(self.old, self.supplied, self.map, list(self.files), self.left).apply(content)
            return exact_json.encode(kept)
        old: dict[str, Any] = {}
        if place.startswith(f"{SESSIONS}/") and place.endswith(".jsonl"):
            old = _header(file)
        elif place.startswith(f"{HANDOFFS}/") and place.endswith("/meta.json"):
            old = _object(file.read(HEADER_LIMIT))
        mappers: dict[str, Any] = {"cwd": self.map, "projectPath": self.map, "parentSession": self._parent}
        new = {
            key: mappers[key](item) if key in mappers and isinstance(item, str) else item for key, item in old.items()
        }
        if new == old:
            file.seek(0)
            return b""
        return json.dumps(new, separators=(",", ":")).encode() + b"\n"

    def _parent(self, path: str) -> str:
        place = SESSIONS + "/" + path.replace("\\", "/").rpartition("/sessions/")[2]
        return f"{self.home}/{self.moved[place]}" if place in self.moved else path

    def _keys(self, logins: dict[str, Any]) -> dict[str, Any]:
        keys = {name: item for name, item in logins.items() if isinstance(item, dict) and item.get("type") == "api_key"}
        self.left_logins = [name for name in logins if name not in keys]
        self.left.update({f"the login to {name}": survey.OAUTH for name in self.left_logins})
        return {name: item for name, item in keys.items() if f"{AUTH}#{name}" not in self.supplied.handled}


def _header(file: IO[bytes]) -> dict[str, Any]:
    return _object(file.readline(HEADER_LIMIT))


def _object(content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
