"""What a box gets from its config. An import leaves that out, or the box would have it twice."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Any, NamedTuple

from .. import discovery
from ..discovery import file_state


class Supplied(NamedTuple):
    packages: dict[str, dict[str, Any]]  # the filters of each, by npm:NAME or git:HOST/PATH
    names: list[str]  # of the packages
    loaded: list[str]  # the digests of the extension files and linked skills of the packages that are folders
    files: dict[str, str]  # the digest of each default file, by its path in the home
    settings: dict[str, Any]
    folders: list[str]  # those that the box has outside its home, or mounted in it
    handled: list[str]  # paths in the home, and items of the settings, that the caller has taken care of
    project: str = ""  # with this folder, the transcripts of other projects stay behind
    only_transcripts: bool = False

    def has_file(self, place: str, path: str) -> bool:
        return place in self.files and file_state(os.path.realpath(path)) == self.files[place]

    def loads(self, path: str) -> bool:
        """Whether this extension, skill or local package is the same as one of the config's."""
        skill = f"{path}/SKILL.md"
        files = discovery.extension_files(path)
        if not files and os.path.isfile(skill):
            return digest_of(skill) in self.loaded
        # Many a folder's index file is the same, so there the name must fit too.
        fits = bool(files) if os.path.isfile(path) else _plain(os.path.basename(path)) in map(_plain, self.names)
        return fits and all(digest_of(file) in self.loaded for file in files)

    def reaches(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{folder}/") for folder in self.folders)


NOTHING = Supplied({}, [], [], {}, {}, [], [])


def digest_of(file: str) -> str:
    content = discovery.read_small(file)
    return hashlib.sha256(content).hexdigest() if content else os.urandom(8).hex()  # unread files are never the same


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
