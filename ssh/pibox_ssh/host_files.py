"""The host's files, by the paths that its config gives them. The host reads them directly, and a box through mounts."""

from __future__ import annotations

import glob
import os
import posixpath
import re

from .spec import Layout, Spec

SIZE_LIMIT = 16 * 2**20
TOKEN = re.compile(r"%.|\$\{\w+\}")
_SOME_HOME = re.compile(r"(?:/Users|/home|(?:[A-Za-z]:|/mnt/[a-z]|/[a-z])/Users)/[^/]+(?=/)|/root(?=/)")


def is_private_key(content: bytes) -> bool:
    return re.search(rb"(?m)^(-----BEGIN [A-Z ]*PRIVATE KEY-----|PuTTY-User-Key-File)", content) is not None


def as_glob(pattern: str) -> str:
    """A token such as %h matches anything, and %% is a percent sign."""
    return TOKEN.sub(lambda token: "%" if token[0] == "%%" else "*", pattern)


class HostFiles:
    def __init__(self, spec: Spec, places: list[tuple[str, str]]) -> None:
        """`places` pairs a host folder with where it can be read, the preferred one first."""
        self.spec, self.places = spec, places

    @classmethod
    def in_box(cls, spec: Spec, layout: Layout) -> HostFiles:
        places = [(spec.dir, layout.folder)] if spec.keys == "mount" else []
        places += [(spec.workspace, spec.workspace)] if spec.workspace else []
        return cls(spec, [*places, ("", f"{layout.bundle}/files")])

    def path(self, word: str) -> str:
        """Returns the real path for one in a config, which may have been written for another machine's home."""
        spec = self.spec
        path = word.replace("\\", "/") if re.match(r"[A-Za-z]:\\|~\\", word) else word
        path = re.sub(r"^(~|%d|\$\{HOME\})(?=/)", lambda _: spec.home, path)
        path = re.sub("%[%u]", lambda token: spec.user or "%u" if token[0] == "%u" else token[0], path)
        home = _SOME_HOME.match(path)
        is_here = f"{path}/".startswith((f"{spec.home}/", f"{spec.dir}/", f"{spec.workspace}/"))
        if home and not is_here and not self.matching(path):
            path = spec.home + path[home.end() :]
        if path.startswith(f"{spec.home}/.ssh/") and not path.startswith(f"{spec.dir}/"):
            path = spec.dir + path[len(spec.home) + 5 :]
        return posixpath.normpath(posixpath.join(spec.dir, path))

    def find(self, path: str) -> str | None:
        """Returns where the file can be read. A link out of a mounted folder is broken, so the next place is tried."""
        for folder, place in self.places:
            if path.startswith(f"{folder}/") and os.path.isfile(found := place + path[len(folder) :]):
                return found
        return None

    def matching(self, pattern: str) -> list[str]:
        """Returns the host's paths that match, with any value for a token."""
        if self.find(pattern):
            return [pattern]
        pattern = as_glob(pattern)
        found: set[str] = set()
        for folder, place in self.places:
            if pattern.startswith(f"{folder}/"):
                names = glob.glob(glob.escape(place) + pattern[len(folder) :])
                found.update(folder + name[len(place) :] for name in names if os.path.isfile(name))
        return sorted(found)

    def read(self, path: str) -> bytes:
        with open(self.find(path) or "", "rb") as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise OSError(0, "it is over the limit of 16 MiB")
        return content
