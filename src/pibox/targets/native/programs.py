"""Downloads Node, rg and fd for a machine's platform, and installs them there."""

import hashlib
import logging
import time
from pathlib import Path
from typing import Any

from pibox.core.errors import StepFailed
from pibox.core.mutex import flock
from pibox.core.paths import cache_folder
from pibox.system import conda
from pibox.system.machine.uploads import disk_full
from pibox.targets.native.install import NativeInstall

log = logging.getLogger(__name__)
SPECS = {"node": ("nodejs=24",), "search": ("ripgrep", "fd-find")}
NAMES = {"node": "Node", "search": "rg and fd"}
ROOM = {"node": 300 * 2**20, "search": 30 * 2**20, "pi": 300 * 2**20}  # while they are being installed
FRESH_FOR = 30 * 86400


def require_obtainable(install: NativeInstall, lacking: list[str]) -> None:
    if lacking and not install.platform:
        facts = install.facts
        raise StepFailed(
            "platform",
            f"conda-forge has no {' or '.join(NAMES[name] for name in lacking)} for {facts.system} on "
            f"{facts.architecture}, and {install.machine.label} has no suitable version installed.",
            "Install Node 22.19 or later, npm, ripgrep and fd there, on the default PATH.",
        )


def equip(install: NativeInstall, seen: dict[str, Any]) -> None:
    """Installs the missing programs. `seen` is the install's answer to `look`."""
    lacking = seen["lacks_programs"]
    needed = sum(ROOM.get(name, 0) for name in (*lacking, *({"pi"} & set(seen["lacks_packages"]))))
    if 0 <= install.facts.free < needed:
        found = f"{install.root} needs {needed >> 20} MiB, and {install.facts.free >> 20} MiB are free."
        raise disk_full(install.machine, found)
    require_obtainable(install, lacking)
    if lacking:
        archives = {name: _archive(install, name) for name in lacking}
        install.uploads.send(archives.values())
        install.ask("equip", archives={name: install.uploads.path(file) for name, file in archives.items()})


def _archive(install: NativeInstall, name: str) -> Path:
    assert install.platform
    key = hashlib.sha256(repr((install.facts.base_library, SPECS[name])).encode()).hexdigest()[:8]
    file = cache_folder() / "programs" / f"{name}-{install.platform}-{key}.tar.gz"
    with flock(file.with_suffix(".lock"), f"the download of {NAMES[name]}"):
        if not file.exists() or time.time() - file.stat().st_mtime > FRESH_FOR:
            log.info("Fetching %s for %s from conda-forge", NAMES[name], install.platform)
            draft = file.with_suffix(".draft")
            try:
                conda.pack(draft, install.platform, install.facts.base_library, *SPECS[name])
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
    return file
