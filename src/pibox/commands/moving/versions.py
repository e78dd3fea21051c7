"""The versions of pi and its packages that the user had."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibox.core import drafts, process
from pibox.core.errors import StepFailed
from pibox.project.config.sources import Npm, parse_source
from pibox.project.workspace import Workspace
from pibox_entry import discovery
from pibox_entry.transfer.old_pi import OldPi

VERSION = re.compile(r"(\d{1,6})\.(\d{1,6})\.(\d{1,6})(-[\w.]{1,40})?", re.ASCII)
OLDEST = (0, 74, 0)  # the first under its present name on npm


def pi_version(old: OldPi, settings: dict[str, Any], workspace: Workspace) -> tuple[str | None, list[str]]:
    """Returns the version to keep, or else a note. pi records in its settings the newest one that it has run as."""
    own_agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    installed = _version_on_path(workspace) if os.path.realpath(old.agent) == os.path.realpath(own_agent) else None
    if not (found := installed or VERSION.fullmatch(str(settings.get("lastChangelogVersion")))):
        return None, ["pibox could not tell which version of pi you had. To choose one, set pi.version."]
    if tuple(map(int, found.groups()[:3])) < OLDEST:
        return None, [f"You had pi {found[0]}, which is too old for pibox to install, so the box gets a newer one."]
    return found[0], []


def _version_on_path(workspace: Workspace) -> re.Match[str] | None:
    program = shutil.which("pi")
    if not program or workspace.agent_can_change(Path(program)):
        return None
    with drafts.scratch_folder("pi") as folder, suppress(OSError, StepFailed):
        env = {**os.environ, "PI_CODING_AGENT_DIR": str(folder), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        done = process.run([program, "--version"], timeout=60, env=env, cwd=folder)
        return VERSION.fullmatch(done.text or done.stderr_tail)
    return None


def with_installed_version(source: str, old: OldPi) -> str:
    """The newest version of a package may not work with the pi that the user keeps."""
    origin = parse_source(source)
    if not isinstance(origin, Npm) or origin.range != "latest" or not (folder := old.installed(source)):
        return source
    version = str(discovery.package_json(folder).get("version"))
    return f"npm:{origin.name}@{version}" if VERSION.fullmatch(version) else source
