"""Pins [tools]: for each tool and platform, the exact packages of conda-forge."""

import json
import logging
import re
from collections.abc import Collection
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.lock.file import Lock, Pin, ToolBuild, ToolPin
from pibox.system import conda

log = logging.getLogger(__name__)
PREFIX = "tools."  # starts a tool's name among the names of all pins
BRINGS = {"python": ["pip"]}  # conda itself adds these, and py-rattler does not
OTHER_NAMES = {"node": "nodejs", "golang": "go", "java": "openjdk", "postgres": "postgresql", "cargo": "rust"}


def all_pins(pins: dict[str, Pin], tools: dict[str, ToolPin]) -> dict[str, Pin | ToolPin]:
    return {**pins, **{PREFIX + name: pin for name, pin in tools.items()}}


def outdated(wanted: dict[str, str], pins: dict[str, ToolPin], platform: str | None) -> list[str]:
    """Returns the tools whose pin does not fit the config. With a `platform`, a pin must have that one."""
    return [
        name
        for name in wanted | pins
        if not _fits(pins.get(name), wanted.get(name)) or (platform and platform not in pins[name].platforms)
    ]


def _fits(pin: ToolPin | None, wanted: str | None) -> bool:
    return bool(pin and pin.wanted == wanted)


def installable(lock: Lock, platform: str) -> dict[str, str]:
    """Returns, as JSON, what pibox_entry.toolchain needs to install each tool."""
    return {
        name: json.dumps({"names": [name, *BRINGS.get(name, [])], "packages": pin.platforms[platform].packages})
        for name, pin in lock.tools.items()
    }


def repin(
    wanted: dict[str, str], old: dict[str, ToolPin], platform: str | None, moving: Collection[str] = ()
) -> dict[str, ToolPin]:
    """Returns a pin for each tool. A pin that moves does so on all its platforms, so that a team stays in step."""
    kept = {name: pin for name, pin in old.items() if _fits(pin, wanted.get(name)) and PREFIX + name not in moving}
    builds = {name: dict(kept[name].platforms) if name in kept else {} for name in wanted}
    requests = [
        {"name": name, "platform": each, "versions": _to_try(version, builds[name]), "more": BRINGS.get(name, [])}
        for name, version in wanted.items()
        for each in dict.fromkeys([platform, *(old[name].platforms if name in old else ())])
        if each and each not in builds[name]
    ]
    if requests:
        log.info("Locking %s", ", ".join(dict.fromkeys(str(each["name"]) for each in requests)))
    for request, answer in zip(requests, conda.solve(requests) if requests else (), strict=True):
        name, there = str(request["name"]), str(request["platform"])
        if "version" in answer:
            builds[name][there] = ToolBuild(**answer)
            if there == platform:
                log.info("Locked %s %s", name, answer["version"])
        elif there == platform:
            raise _not_found(name, wanted[name], there, answer)
        else:
            log.warning("%s It is no longer pinned there.", _not_found(name, wanted[name], there, answer).message)
    return {name: ToolPin(wanted=wanted[name], platforms=dict(sorted(builds[name].items()))) for name in sorted(wanted)}


def _to_try(wanted: str, elsewhere: dict[str, ToolBuild]) -> list[str]:
    """A new platform gets the version that the others have, if there is a build of it. "1.25" means any 1.25.x."""
    as_conda_reads_it = f"{wanted}.*" if re.fullmatch(r"[\w.]+", wanted) else wanted.replace(" ", "")
    return [*dict.fromkeys(f"=={each.version}" for each in elsewhere.values()), as_conda_reads_it]


def _not_found(name: str, wanted: str, platform: str, answer: dict[str, Any]) -> StepFailed:
    correct = "Correct [tools] in your config."
    if answer["failure"]:
        message = f"conda-forge's {name} {wanted} cannot be installed on {platform}: {answer['failure'][:600].strip()}"
        return StepFailed("unknown-tool", message, "Choose another version under [tools].")
    if answer["known"]:
        hint = f"The nearest versions are {', '.join(nearest_versions(wanted, answer['known']))}. {correct}"
        return StepFailed("unknown-tool", f"conda-forge has no version {wanted} of {name} for {platform}.", hint)
    near = [OTHER_NAMES[name]] if name in OTHER_NAMES else answer["near"]
    hint = (
        f"Did you mean {' or '.join(near)}? {correct}" if near else f"{correct} image.apt installs Debian's packages."
    )
    return StepFailed("unknown-tool", f"conda-forge has no tool named {name} for {platform}.", hint)


def nearest_versions(wanted: str, known: list[str]) -> list[str]:
    """Returns up to two versions on each side. `known` is in ascending order."""

    def numbers(version: str) -> list[int]:
        return [int(each) for each in re.findall(r"\d+", version.partition(",")[0])]

    place = sum(numbers(each) < numbers(wanted) for each in known)
    return known[max(place - 2, 0) : place + 2]


def install_failure(name: str, code: str, detail: str, *, native: bool = False) -> StepFailed:
    """Explains an error of pibox_entry.toolchain."""
    if code == "integrity":
        hint = f"If you trust the new content, run: {advise('lock', '--package', PREFIX + name)}"
        return StepFailed(
            "integrity", f"{name}: a download differs from what pibox.lock pins: {detail}", hint, package=PREFIX + name
        )
    if code == "download":
        in_a_build = "" if native else " If only this machine's network can reach it, set PIBOX_BUILD_NETWORK=host."
        message = f"The tool {name} could not be downloaded and installed: {detail}"
        return StepFailed("conda-forge", message, conda.UNREACHABLE_HINT + in_a_build)
    message = f"The tool {name} could not be installed: {detail}"
    return StepFailed("tool", message, "Correct [tools] in your config.", package=PREFIX + name)
