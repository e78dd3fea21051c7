"""What lies where a default file or a link belongs, and what a package offers to link."""

from __future__ import annotations

import os
from typing import NamedTuple

from . import discovery
from .manifest import Package

OFF = ".off"
FOREIGN = "foreign"  # something is there, and it is not of a kind that we make


class Offer(NamedTuple):
    package: str
    name: str  # its path under the agent folder
    target: str

    @property
    def second_name(self) -> str:
        """For an extension whose own name the user's file has."""
        stem, ending = os.path.splitext(self.name) if self.name.endswith(discovery.SOURCE_ENDINGS) else (self.name, "")
        return f"{stem}.{self.package}{ending}"


def file_state(path: str) -> str | None:
    """The digest of a plain file."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return FOREIGN if os.path.lexists(path) else None
    import hashlib  # slow to import, and most boxes have no [files]

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def link_state(path: str) -> str | None:
    """The target of a symlink."""
    return os.readlink(path) if os.path.islink(path) else FOREIGN if os.path.lexists(path) else None


def offers(package: Package, problems: list[str]) -> list[Offer]:
    found = [Offer(package.name, f"extensions/{name}", path) for name, path in _extensions(package, problems).items()]
    return found + [Offer(package.name, f"skills/{name}", path) for name, path in _skills(package).items()]


def _extensions(package: Package, problems: list[str]) -> dict[str, str]:
    folder = f"{package.path}/extensions" if os.path.isdir(f"{package.path}/extensions") else package.path
    paths = [folder] if os.path.isfile(folder) else list(discovery.loose_extensions(folder))
    if isinstance(package.link, list):
        known = {name: path for path in paths for name in (os.path.basename(path), _stem(path))}
        if missing := [name for name in package.link if name not in known]:
            problems.append(f"{package.name} has no extension {', '.join(missing)} to link.")
        paths = [known[name] for name in package.link if name in known]
    # An extensions/index.ts would hide every other file there.
    return {(package.name + path[-3:] if _stem(path) == "index" else os.path.basename(path)): path for path in paths}


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _skills(package: Package) -> dict[str, str]:
    found = {}
    for folder in (f"{package.path}/skills", f"{package.path}/skill"):
        inside = {name: f"{folder}/{name}" for name in discovery.names_in(folder)}
        found.update({package.name: folder} if os.path.isfile(f"{folder}/SKILL.md") else inside)
    return {name: path for name, path in found.items() if os.path.isdir(path)}
