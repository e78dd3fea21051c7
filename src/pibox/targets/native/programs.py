"""Downloads Node, rg and fd for a machine's platform, and installs them there."""

from pathlib import Path
from typing import Any

from pibox.core.errors import StepFailed
from pibox.system import conda
from pibox.system.machine.uploads import disk_full
from pibox.targets.native.install import NativeInstall

SPECS = {"node": ("nodejs=24",), "search": ("ripgrep", "fd-find")}
NAMES = {"node": "Node", "search": "rg and fd"}
ROOM = {"node": 300 * 2**20, "search": 30 * 2**20, "pi": 300 * 2**20}  # while they are being installed


def require_obtainable(install: NativeInstall, lacking: list[str]) -> None:
    if lacking and not install.platform:
        facts = install.facts
        raise StepFailed(
            "platform",
            f"conda-forge has no {' or '.join(NAMES[name] for name in lacking)} for {facts.system} on "
            f"{facts.architecture}, and {install.machine.label} has no suitable version installed.",
            "Install Node 22.19 or later, npm, ripgrep and fd there, on the default PATH.",
        )


def require_platform_for_tools(install: NativeInstall) -> None:
    if not install.platform:
        message = f"conda-forge has no programs for {install.facts.system} on {install.facts.architecture}."
        raise StepFailed(
            "platform", message, f"Leave out [tools], and install them on {install.machine.label} yourself."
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
    return conda.archive(NAMES[name], install.platform, install.facts.base_library, *SPECS[name])
