"""Finds the user's other copies of vendored packages. Two copies of one tool stop pi."""

from __future__ import annotations

import os
import re
from functools import cached_property
from typing import Any, NamedTuple

from .. import discovery
from ..identity import identity, local_path, place_on_disk, repository, source_of, switched_on
from ..manifest import Package
from ..places import Places

REGISTERED = re.compile(rb"""register(?:Tool\W[^{]{0,80}\{\s*name:|Flag\()\s*["'`]([\w-]+)""")


class Copies(NamedTuple):
    entries: dict[str, str]  # the package's name, by the source of an entry of packages[]
    files: dict[str, str]  # the package's name, by a file that the `extensions` setting can switch off
    dead: list[str]  # local sources in packages[] with nothing there


class _Vendored:
    def __init__(self, package: Package, linked: list[str]) -> None:
        self.package, self.linked = package, linked

    @cached_property
    def manifests(self) -> list[dict[str, Any]]:
        return [discovery.package_json(folder) for folder in {self.package.root, self.package.path}]

    @cached_property
    def npm_names(self) -> set[str]:
        return {manifest["name"] for manifest in self.manifests if isinstance(manifest.get("name"), str)}

    @cached_property
    def repositories(self) -> set[str | None]:
        stated = [manifest.get("repository") for manifest in self.manifests]
        # With a `directory`, the repository holds other packages too, and is not this one.
        addresses = [item.get("url") if isinstance(item, dict) and "directory" not in item else item for item in stated]
        return {self.package.repository, *(repository(item) for item in addresses if isinstance(item, str))}

    @cached_property
    def files(self) -> dict[str, bytes]:
        paths = self.linked if self.package.link else [self.package.path]
        return {file: discovery.read_small(file) for path in paths for file in discovery.extension_files(path)}

    def is_named_by(self, kind: str, name: str) -> bool:
        return name in self.npm_names if kind == "npm" else kind == "git" and name in self.repositories

    def is_copied_at(self, path: str, *, by_name: bool) -> bool:
        """A name in package.json settles it. Without one, the evidence is the file's name or its content."""
        if isinstance(name := discovery.package_json(path).get("name"), str):
            return name in self.npm_names
        base = os.path.basename(path)
        own_names = {self.package.name, *(name.rpartition("/")[2] for name in self.npm_names)}
        if by_name and _stem(base) in (set(map(_stem, self.linked)) if self.package.link else own_names):
            return True
        theirs = {file: discovery.read_small(file) for file in discovery.extension_files(path)}
        return any(_alike(*ours, *other) for ours in self.files.items() for other in theirs.items())


def _stem(path: str) -> str:
    return re.sub(r"\.[jt]s$", "", os.path.basename(path))


def _alike(file: str, content: bytes, other_file: str, other_content: bytes) -> bool:
    if content == other_content:
        return len(content) > 200 or bool(REGISTERED.search(content))  # not two one-line index files
    registered = set(REGISTERED.findall(content)) if _stem(file) == _stem(other_file) else set()
    return not registered.isdisjoint(REGISTERED.findall(other_content)) if registered else False


def observe_copies(
    packages: list[Package], linked: dict[str, list[str]], our_links: set[str], settings: dict[str, Any], places: Places
) -> Copies:
    vendored = [_Vendored(package, linked.get(package.name, [])) for package in packages]
    roots = tuple(f"{os.path.realpath(package.root)}/" for package in packages)

    def original(path: str, *, by_name: bool) -> str | None:
        # pi merges a link to a vendored file with the file, so that is no copy.
        if not os.path.exists(path) or f"{os.path.realpath(path)}/".startswith(roots):
            return None
        return next((each.package.name for each in vendored if each.is_copied_at(path, by_name=by_name)), None)

    copies = Copies({}, {}, [])
    for source in (switched_on(source) for source in map(source_of, _array(settings, "packages")) if source):
        kind, name = identity(source, places)
        path = place_on_disk(source, places)
        named = (each.package.name for each in vendored if each.is_named_by(kind, name))
        if package := next(named, None) or original(path, by_name=kind == "local"):
            copies.entries[source] = package
        elif kind == "local" and not os.path.exists(path):
            copies.dead.append(source)
    for path, files in _loose(settings, places).items():
        if path not in our_links and (package := original(path, by_name=True)):
            copies.files.update({file.removeprefix(f"{places.agent}/"): package for file in files})
    return copies


def _array(settings: dict[str, Any], key: str) -> list[Any]:
    value = settings.get(key)
    return value if isinstance(value, list) else []


def _loose(settings: dict[str, Any], places: Places) -> dict[str, list[str]]:
    """From extensions/, and from the paths in the `extensions` setting."""
    found = discovery.loose_extensions(f"{places.agent}/extensions")
    for item in _array(settings, "extensions"):
        if isinstance(item, str) and not item.startswith(("!", "+", "-")):
            path = local_path(item, places)
            files = [path] if os.path.isfile(path) else discovery.entry_files(path)
            found.update({path: files} if files else discovery.loose_extensions(path))
    return found
