"""Looks at the paths of default files and links, and at what a package offers to link."""

from __future__ import annotations

import fnmatch
import os
from typing import NamedTuple

from . import discovery
from .actions import Seed
from .manifest import Package
from .mounts import mount_points

OFF = ".off"
SHIPPED = ".pibox-shipped"  # as vendor.fit leaves it
FOREIGN = "foreign"  # something is there, and it is not of a kind that we make


class Offer(NamedTuple):
    package: str
    name: str  # its path under the agent folder
    target: str

    @property
    def second_name(self) -> str:
        """The link's name if the user already has a file with the first one."""
        stem, ending = os.path.splitext(self.name) if self.name.endswith(discovery.SOURCE_ENDINGS) else (self.name, "")
        return f"{stem}.{self.package}{ending}"


def file_state(path: str) -> str | None:
    """Returns the digest of a plain file, FOREIGN for anything else, or None if nothing is there."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return FOREIGN if os.path.lexists(path) else None
    import hashlib  # slow to import, and most boxes have no [files]

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def link_state(path: str) -> str | None:
    """Returns the target of a symlink, FOREIGN for anything else, or None if nothing is there."""
    return os.readlink(path) if os.path.islink(path) else FOREIGN if os.path.lexists(path) else None


def offers(package: Package, problems: list[str]) -> list[Offer]:
    if not os.path.exists(package.root):  # a `dev` package, where there is no workspace
        return []
    found = [Offer(package.name, f"extensions/{name}", path) for name, path in _extensions(package, problems).items()]
    return found + [Offer(package.name, f"skills/{name}", path) for name, path in _skills(package).items()]


def offer_of_note(note: str | None, agent: str) -> list[Offer]:
    """Offers pibox's own skill, unless the skills folder is a link or a mount, where it would be a broken link."""
    folder = f"{agent}/skills"
    is_plain = os.path.isdir(folder) and not os.path.islink(folder) and os.access(folder, os.W_OK)
    is_usable = note and (not os.path.lexists(folder) or (is_plain and folder not in mount_points()))
    return [Offer("pibox", "skills/pibox", note)] if note and is_usable else []


def unseeded(package: Package) -> list[Seed]:
    seeds = []
    for path, kept in package.writable.items():
        shipped: str | None = f"{package.root}/{SHIPPED}/{path.rstrip('/')}"
        shipped = shipped if shipped and os.path.exists(shipped) else None
        # A file that the source does not have is left for the package to make.
        place = kept if shipped or path.endswith("/") else os.path.dirname(kept)
        if not os.path.lexists(place):
            seeds.append(Seed(f"create {place}, which {package.name} writes to", place, shipped))
    return list(dict.fromkeys(seeds))


def _extensions(package: Package, problems: list[str]) -> dict[str, str]:
    folder = f"{package.path}/extensions" if os.path.isdir(f"{package.path}/extensions") else package.path
    paths = [folder] if os.path.isfile(folder) else list(discovery.loose_extensions(folder))
    if isinstance(package.link, list):
        known = {name: path for path in paths for name in (os.path.basename(path), _stem(path))}
        matches = {
            name: [known[name]] if name in known else [known[n] for n in fnmatch.filter(known, name)]
            for name in package.link
        }
        if missing := [name for name, found in matches.items() if not found]:
            problems.append(f"{package.name} has no extension {', '.join(missing)} to link.")
        paths = [path for found in matches.values() for path in found]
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
