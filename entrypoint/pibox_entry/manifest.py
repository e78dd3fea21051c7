"""The manifest: what an image wants of a volume."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from .actions import Obstacle

FORMAT = 1
IMAGE_MANIFEST = "/opt/pibox/manifest.json"


class Package(NamedTuple):
    name: str
    path: str  # what packages[] must name
    filters: dict[str, list[str]]
    pin: str  # the integrity, commit or digest in the lock


class Manifest(NamedTuple):
    pi: str
    packages: list[Package]
    settings: dict[str, Any]

    def to_json(self) -> str:
        packages = [package._asdict() for package in self.packages]
        return json.dumps({"format": FORMAT, **self._asdict(), "packages": packages}, indent=2) + "\n"


def parse_manifest(text: str) -> Manifest:
    content = json.loads(text)
    if content.pop("format") > FORMAT:
        raise Obstacle("The manifest is from a newer pibox. The volume is untouched.")
    return Manifest(**{**content, "packages": [Package(**package) for package in content["packages"]]})


def read_manifest(path: str) -> Manifest:
    with open(path, encoding="utf-8") as file:
        return parse_manifest(file.read())
