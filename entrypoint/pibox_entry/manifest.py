"""The manifest: what an image wants of a volume."""

from __future__ import annotations

import json
import zlib
from typing import Any, NamedTuple

from .protocol import EntryError

FORMAT = 1
MODELS = ".pi/agent/models.json"  # as `files` names it
IMAGE_MANIFEST = "/opt/pibox/manifest.json"


class Package(NamedTuple):
    name: str
    root: str  # the vendored source
    path: str  # what packages[] must name: the root, or something inside it
    filters: dict[str, list[str]]
    pin: str  # a digest of its pin in the lock
    repository: str | None = None  # host/path of a git source
    link: list[str] | bool = False  # linked into the agent folder, in place of an entry in packages[]
    register: bool = True
    programs: dict[str, str] = {}  # noqa: RUF012  # the path of each in the source, by its name on PATH
    writable: dict[str, str] = {}  # noqa: RUF012  # where each such path in the source is kept. A folder's ends in /


class File(NamedTuple):
    source: str
    digest: str  # SHA-256
    executable: bool


class Manifest(NamedTuple):
    pi: str
    packages: list[Package]
    settings: dict[str, Any]
    files: dict[str, File]  # by their path under the home directory
    note: str | None = None  # the skill that tells the agent about its box

    def fit(self, name: str) -> str:
        """Returns, as JSON, what the installer needs to know about a package besides its pin."""
        package = next((package for package in self.packages if package.name == name), Package(name, "", "", {}, ""))
        return json.dumps({"programs": sorted(package.programs.values()), "writable": package.writable}, sort_keys=True)

    def home_digest(self) -> str:
        """Is the same for two images only if converge writes the same for both."""
        written = self._replace(pi="", packages=[package._replace(programs={}) for package in self.packages]).to_json()
        return f"{zlib.crc32(written.encode()):08x}{zlib.adler32(written.encode()):08x}"  # hashlib is slow to import

    def to_json(self) -> str:
        packages = [package._asdict() for package in self.packages]
        files = {path: file._asdict() for path, file in self.files.items()}
        return json.dumps({"format": FORMAT, **self._asdict(), "packages": packages, "files": files}, indent=2) + "\n"


def parse_manifest(text: str) -> Manifest:
    content = json.loads(text)
    if content.pop("format") > FORMAT:
        raise EntryError("The manifest is from a newer pibox. The volume is untouched.")
    packages = [Package(**package) for package in content["packages"]]
    files = {path: File(**file) for path, file in content["files"].items()}
    return Manifest(content["pi"], packages, content["settings"], files, content.get("note"))


def read_manifest(path: str) -> Manifest:
    with open(path, encoding="utf-8") as file:
        return parse_manifest(file.read())
