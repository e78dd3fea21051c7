"""Programs from conda-forge, for [tools], and for where there is no image registry or no root."""

import hashlib
import json
import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import draft_beside
from pibox.core.mutex import flock
from pibox.core.paths import cache_folder

log = logging.getLogger(__name__)
TIME_LIMIT = 1200
FRESH_FOR = 30 * 86400
MIRROR = "PIBOX_CONDA_MIRROR"
UNREACHABLE_HINT = f"Check that conda-forge can be reached, and run this again. To use a mirror, set {MIRROR}."
# What a program may ask of the system, where pibox cannot know the machines that it will run on.
OLDEST_SYSTEM = {"linux": "glibc 2.28", "osx": "macos 13.5"}


def oldest_system(platform: str) -> str:
    return OLDEST_SYSTEM[platform.partition("-")[0]]


def channel() -> str:
    """Returns the address under which conda-forge's files are."""
    return _run("conda-forge", "address").rstrip("/")


def solve(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns an answer for each request. conda_script.py describes both."""
    complete = [{**each, "system": oldest_system(each["platform"])} for each in requests]
    return list(json.loads(_run("conda-forge", "solve", json.dumps(complete))))


def install(folder: Path, final_folder: str, *specs: str) -> None:
    _run("bootstrap", "install", str(folder), final_folder, *specs)


def archive(label: str, platform: str, system: str, *specs: str, fresh_for: float = FRESH_FOR) -> Path:
    """Returns a cached tar.gz of programs that run from any folder. `system` is a C library with its version."""
    key = hashlib.sha256(json.dumps([system, specs]).encode()).hexdigest()[:8]
    file = cache_folder() / "programs" / f"{specs[0].partition('=')[0]}-{platform}-{key}.tar.gz"
    with flock(file.with_suffix(".lock"), f"the download of {label}"):
        if not file.exists() or time.time() - file.stat().st_mtime > fresh_for:
            log.info("Fetching %s for %s from conda-forge", label, platform)
            try:
                with draft_beside(file) as draft:
                    _run("conda-forge", "pack", str(draft), platform, system, *specs)
                    draft.replace(file)
            except StepFailed as error:
                if not file.exists():
                    raise
                log.warning("%s So pibox uses the %s that it fetched earlier.", error.message, label)
    return file


def installer(platform: str) -> Path:
    """Returns an archive of micromamba. It is never refreshed, because a new one would reinstall every tool."""
    return archive("micromamba", platform, oldest_system(platform), "micromamba=2", fresh_for=float("inf"))


def _run(code: str, command: str, *arguments: str) -> str:
    mirror = os.environ.get(MIRROR)
    if mirror and not re.fullmatch(r"https?://[^\s@?#]+", mirror):
        hint = "It must have no login, because the address is stored in the image."
        raise BadInput("config", f"{MIRROR} must be an address such as https://mirror.example.com/conda-forge.", hint)
    script = [sys.executable, "-P", str(Path(__file__).with_name("conda_script.py"))]
    words = [*script, command, mirror or "conda-forge", *arguments]
    done = process.run(words, cwd="/", timeout=TIME_LIMIT, check=False, code=code)
    if done.status:
        raise StepFailed(code, f"The download from conda-forge failed: {done.stderr_tail}", UNREACHABLE_HINT)
    return done.text
