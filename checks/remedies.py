"""What to change in pibox.toml when a package fails. Each remedy is empty, or starts with a space."""

from __future__ import annotations

import json
import posixpath
import re

from .expected import Package, expected
from .probe_result import ProbeResult


def for_fault(package: Package, fault: str) -> str:
    if package.dev:
        return " Install its dependencies with `npm install` in its folder." if "Cannot find" in fault else ""
    refused = re.search(r"(?:EACCES|EROFS|EPERM)[^']*'([^']+)'", fault)
    if refused and package.owns(refused[1]):
        path = posixpath.relpath(refused[1], package.root) + ("/" if "mkdir" in refused[0] else "")
        writable = json.dumps([*package.writable, path])
        return f" The package writes into its own folder. To allow that, set: writable = {writable}"
    return for_skipped_scripts(package)


def for_skipped_scripts(package: Package) -> str:
    if not package.skipped_scripts:
        return ""
    names = ", ".join(package.skipped_scripts)
    return f" The install script of {names} was not run. If the package needs that, set: scripts = true"


def for_conflict_in(fault: str, owner: str, probe_result: ProbeResult) -> str:
    """`fault` may be pi's own error about a tool or a flag that two extensions register."""
    for error in probe_result.errors():
        other = re.match(r'(?:Tool|Flag) ".*" conflicts with (/.*)', error["message"])
        if other and expected().owner(error["file"]) == owner and error["message"].strip() == fault:
            return for_conflict([error["file"], other[1]], probe_result)
    return ""


def for_conflict(files: list[str], probe_result: ProbeResult) -> str:
    """Returns the filter that switches one of the files off. It prefers a package that has other extensions too."""
    loaded = probe_result.extension_files()
    choices = [
        (package, file, any(package.owns(each) and each != file for each in loaded))
        for file in files
        for package in expected().packages
        if package.owns(file) and not package.link and package.path != file
    ]
    if not choices:
        return " Remove one of the two."
    package, file, has_others = max(choices, key=lambda choice: choice[2])
    table = f"[packages.{json.dumps(package.name) if '.' in package.name else package.name}]"
    if not has_others:
        return f" Remove {package.name}, or if you need only its skills and prompts, set under {table}: extensions = []"
    patterns = [*package.filters.get("extensions", []), f"-{posixpath.relpath(file, package.path)}"]
    expectation = ", drop that file's names from expect, and" if any(package.expect.values()) else ","
    return (
        f" To load {package.name} without that file{expectation} set under {table}: extensions = {json.dumps(patterns)}"
    )
