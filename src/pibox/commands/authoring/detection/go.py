"""Reads go.mod and go.work."""

import re

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Unusable

DIRECTIVE = re.compile(r"(?m)^[ \t]*(go|toolchain)[ \t]+(?!default\b)([^\s/]+)[ \t]*(?://.*)?$")


def read(files: ProjectFiles, found: Findings) -> None:
    """Both `go` and `toolchain` name the oldest Go to use. An older one would download that release."""
    oldest: dict[Version, str] = {}
    for file in ("go.mod", "go.work"):
        if (text := files.text(file)) is None:
            continue
        found.need(file, "go")
        for directive, given in DIRECTIVE.findall(text):
            with found.trying(file, f"{directive} {given}"):
                if not (match := re.fullmatch(r"(?:go)?(1(\.\d{1,4}){1,2})((rc|beta)\d+|-.+)?", given, re.ASCII)):
                    raise Unusable("It is not a version of Go.")
                oldest.setdefault(Version(match[1]), file)
    if oldest:
        version = max(oldest)
        found.need(oldest[version], "go", f">={version}", SpecifierSet(f">={version}"))
