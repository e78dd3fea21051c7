"""The npm pins that pibox has lately resolved for any project. A new project starts from them, and so shares an image.

A pin that was only read from a pibox.lock never gets here, because an agent may have written it.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibox.core import inputs
from pibox.core.files import write_atomically
from pibox.core.paths import cache_folder
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Npm
from pibox.project.lock.file import Pin
from pibox.project.lock.npmrc import age_settings, exempt_from_age, read_npmrc
from pibox.project.lock.update import locked_packages

KEPT = 7 * 86400  # seconds


def remember(project: ApprovedProject, resolved: dict[str, Pin], reused: Iterable[str]) -> None:
    """Each entry lists its projects. One that asks again has lost its lock, and its user then wants new versions."""
    files, root = _files(project), str(project.workspace.root)
    entries: dict[str, dict[str, Any]]
    entries = {name: {"time": time.time(), "pin": pin.model_dump(), "used_by": []} for name, pin in resolved.items()}
    entries |= {name: entry for name in reused if name in files and (entry := _entry(files[name]))}
    for name, entry in entries.items():
        if name in files:
            write_atomically(files[name], json.dumps(entry | {"used_by": [*entry["used_by"], root]}).encode())


def pins_for(project: ApprovedProject) -> dict[str, Pin]:
    entries = {name: _entry(file) for name, file in _files(project).items()}
    return {
        name: Pin.model_validate(entry["pin"])
        for name, entry in entries.items()
        if entry and 0 <= time.time() - entry["time"] < KEPT and str(project.workspace.root) not in entry["used_by"]
    }


def _entry(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    return {}


def _files(project: ApprovedProject) -> dict[str, Path]:
    """A pin that may have needed the user's token is only for a project that may use that token."""
    npmrc = read_npmrc(project.workspace)
    terms = [npmrc.public, project.config.pi.min_release_age, age_settings(project.workspace)]
    terms += exempt_from_age(project.workspace)
    return {
        name: cache_folder() / "pins" / inputs.digest_of(package.source, package.path, terms, with_token)
        for name, package in locked_packages(project).items()
        if isinstance(package.origin, Npm)
        for with_token in [bool(npmrc.secret) and project.has_logins_for(name)]
    }
