"""Packs a copy of another pi's set-up on which pi can start: everything but its transcripts and logins.

Each file keeps its real path, below the top of the archive. Links and the paths in the settings become relative, so
the copy works in any folder, and nothing in it leads back to the original.
"""

from __future__ import annotations

import io
import json
import os
import re
import tarfile
from typing import IO, Any

from .. import discovery, exact_json, settings_file
from ..identity import PATH_SETTINGS, identity, source_of, switched_off, switched_on, with_source
from ..places import OAUTH_FILES
from ..protocol import EntryError
from ..urls import without_login
from .old_pi import OldPi

SUMMARY = "summary.json"
SIZE_LIMIT, COUNT_LIMIT = 4 * 2**30, 500_000
LEFT_OUT = ("sessions", "tmp", "bin", "settings.json", "auth.json", *OAUTH_FILES)
NEVER_LOADED = (".git", ".venv")
IMPORTS_A_NEIGHBOUR = re.compile(rb"""\b(from|import|require)[\s(]*["']\.\.?/""")


def write_mirror(old: OldPi, without: list[str], sink: IO[bytes]) -> None:
    """`without` has sources of packages[], and names in extensions/, that the copy is not to load."""
    with tarfile.open(fileobj=sink, mode="w|") as tar:
        _Mirror(old, without, tar).write()


class _Mirror:
    def __init__(self, old: OldPi, without: list[str], tar: tarfile.TarFile) -> None:
        self.old, self.without, self.tar = old, without, tar
        self.agent, self.home = os.path.realpath(old.agent), os.path.realpath(old.home)
        self.pending = [self.agent]
        self.done = {f"{self.agent}/{name}" for name in (*LEFT_OUT, "settings.json.lock", "trust.json.lock")}
        self.done.update(f"{self.agent}/extensions/{name}" for name in without)
        self.absent: list[str] = []  # the entries of packages[] whose files are not there
        self.originals: dict[str, str] = {}  # each path of the new settings, as the old ones wrote it
        self.size = 0

    def write(self) -> None:
        file = self.old.places.settings
        settings = settings_file.parse(settings_file.read(file), file) if self.old.may_read(file) else {}
        for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
            wanted = (item for item in settings[key] if switched_on(source_of(item) or "") not in self.without)
            settings[key] = [self._item(key, item) for item in wanted]
        self._add_content(f"{self.agent}/settings.json", exact_json.encode(settings))
        if self.old.may_read(skills := f"{self.home}/.agents/skills"):
            self.pending.append(skills)
        while self.pending:
            if (path := self.pending.pop()) not in self.done:
                self.done.add(path)
                self._add(path)
        summary = {"agent": self.agent.lstrip("/"), "home": self.home.lstrip("/"), "absent": self.absent}
        self._add_content(SUMMARY, json.dumps({**summary, "originals": self.originals}).encode())

    def _item(self, key: str, item: Any) -> Any:
        if not (source := source_of(item)) or source != switched_on(source):
            return item
        sign = source[0] if key != "packages" and source[0] in "!+-" else ""
        is_local = identity(source[len(sign) :], self.old.places)[0] == "local"
        found = self.old.installed(source[len(sign) :])
        if key == "packages" and not found and not self.old.is_switched_off(item):
            self.absent.append(without_login(source))
        if not is_local:
            return item
        if not found:  # the box may have something else at that path
            return with_source(item, switched_off(source)) if key == "packages" or source[0] == "/" else item
        real = os.path.join(os.path.realpath(os.path.dirname(found)), os.path.basename(found))
        self.pending += [] if sign else [real, *self._surroundings(real)]
        relative = sign + os.path.relpath(real, self.agent)
        self.originals[relative] = source
        return with_source(item, relative)

    def _surroundings(self, path: str) -> list[str]:
        """Returns the folder that an extension may import from, unless that is a whole home directory."""
        folder = os.path.dirname(path)
        if os.path.basename(folder) == "extensions":
            folder = os.path.dirname(folder)
        elif not IMPORTS_A_NEIGHBOUR.search(discovery.read_small(path)):
            has_dependencies = os.path.basename(path) == "extensions" or path.endswith(discovery.SOURCE_ENDINGS)
            if not (has_dependencies and discovery.package_json(folder)):
                return []
        return [folder] if self.old.may_read(folder) and not self._holds_a_home(folder) else []

    def _holds_a_home(self, folder: str) -> bool:
        homes = (self.home, os.path.realpath(os.path.expanduser("~")))
        return any(f"{home}/".startswith(f"{folder.rstrip('/')}/") for home in homes)

    def _add(self, path: str) -> None:
        if not self.old.may_read(path) or not os.access(path, os.R_OK):
            return
        if len(self.done) > COUNT_LIMIT or self.size > SIZE_LIMIT:
            raise EntryError("The old set-up is over the limit of 4 GiB or 500,000 files, without its transcripts.")
        member = tarfile.TarInfo(path.lstrip("/"))
        real = os.path.realpath(path)
        if real != path:
            folder = os.path.dirname(path)
            member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(real, folder)
            self.tar.addfile(member)
            self.pending += [real, *self._surroundings(real)]
        elif os.path.isdir(path) and (path == self.agent or not self._holds_a_home(path)):
            self.pending += [f"{path}/{name}" for name in os.listdir(path) if name not in NEVER_LOADED]
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                found = os.fstat(file.fileno())
                member.size, member.mode = found.st_size, found.st_mode & 0o755 | 0o644
                self.size += found.st_size
                self.tar.addfile(member, file)

    def _add_content(self, path: str, content: bytes) -> None:
        member = tarfile.TarInfo(path.lstrip("/"))
        member.size = len(content)
        self.tar.addfile(member, io.BytesIO(content))
