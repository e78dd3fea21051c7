"""Reads .nvmrc, package-lock.json and package.json."""

import re
from typing import Any

import nodesemver

from pibox.commands.authoring.detection.files import LOCK_LIMIT, ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Install, Unusable, expect
from pibox.commands.authoring.detection.tool_names import BASE_NODE, RANGE_LIMIT, conda_version

MANIFEST = "package.json"
LOCKS = ("npm-shrinkwrap.json", "package-lock.json")  # npm takes the first
MAJORS = (BASE_NODE, "22", "20", "18", "16", "14", "26", "28")  # in the order of preference
INSTALLS = r"\b(npm (ci|install|i)|(pnpm|yarn|bun) (install|i)|yarn)( +--(?!global)[\w=-]+)* *($|[;&|\n)])"


def read_version(files: ProjectFiles, found: Findings) -> None:
    for file in (".nvmrc", ".node-version"):
        if (lines := files.lines(file)) is None:
            continue
        versions = [line for line in lines if "=" not in line]  # nvm keeps KEY=VALUE lines for later use
        with found.trying(file, " ".join(versions)):
            if len(versions) != 1:
                raise Unusable("It must name one version.")
            found.choose(file, "nodejs", conda_version("nodejs", versions[0]))


def read_project(files: ProjectFiles, found: Findings) -> None:
    manifest = files.json(MANIFEST)
    locks = ((name, files.json(name, LOCK_LIMIT)) for name in LOCKS)
    file, lock = next((each for each in locks if each[1] is not None), (MANIFEST, None))
    if manifest is None:
        if lock is not None:
            found.skip(file, "", f"npm cannot install it without a {MANIFEST} next to it.")
        return
    has_own_base = any(each.path in (("image", "base"), ("image", "dockerfile")) for each in found.settings)
    if has_own_base:
        found.need(file, "nodejs", BASE_NODE)
    if isinstance(engines := manifest.get("engines"), dict) and "node" in engines:
        with found.trying(MANIFEST, "engines.node"):
            if (major := _major_in(expect(str, engines["node"]))) != BASE_NODE:
                found.need(MANIFEST, "nodejs", major)
    if found.runs(INSTALLS):
        found.installs.append(Install(file, _folders(lock or {})))
    elif lock is not None:
        found.installs.append(Install(file, _folders(lock), "npm ci"))


def _major_in(versions: str) -> str:
    if len(versions) <= RANGE_LIMIT:
        for major in MAJORS:
            if nodesemver.satisfies(f"{major}.999.0", versions, loose=True):
                return major
        for named in re.finditer(r"(\d{1,3})(\.\d{1,3})?(\.\d{1,3})?", versions, re.ASCII):
            if nodesemver.satisfies(f"{named[1]}{named[2] or '.0'}{named[3] or '.0'}", versions, loose=True):
                return named[1]
    raise Unusable("pibox found no release of Node in that range. Set nodejs in [tools].")


def _folders(lock: dict[str, Any]) -> list[str]:
    """Returns node_modules, and that of each workspace that has packages of its own."""
    places = lock["packages"] if isinstance(lock.get("packages"), dict) else ()
    parents = {place.partition("node_modules/")[0] for place in places if "node_modules/" in place}
    return ["node_modules", *(f"{each}node_modules" for each in sorted(parents) if each and not each.startswith("../"))]
