"""What comes in with new pins: dependencies, install scripts, and the authors' own words."""

import re
from typing import NamedTuple

from pibox.project.lock.file import Pin
from pibox.project.lock.pinning import Pinning
from pibox.project.lock.release_age import is_older

VERSION_HEADING = re.compile(r"(?m)^#{1,3} [^\n]*?(?<![\d.])(\d+\.\d+\.\d+(?:-[A-Za-z][\w.]*)?)")


class News(NamedTuple):
    dependencies: list[str]  # as NAME@VERSION, if the package had no dependency of that name
    install_scripts: list[str]  # the packages that have one now, and had none
    changelog: str


def news_of(pinning: Pinning) -> dict[str, News]:
    old = pinning.pair.pins
    moved = {name: pin for name, pin in pinning.new.pins.items() if name in old and old[name] != pin}
    return {name: _between(name, old[name], pin, pinning.changelogs.get(name, "")) for name, pin in moved.items()}


def _between(name: str, old: Pin, new: Pin, changelog: str) -> News:
    known = {dependency for dependency, _ in old.dependencies.values()}
    added = {f"{dependency}@{version}" for dependency, version in new.dependencies.values() if dependency not in known}
    scripts = [each for each in new.with_install_scripts(name) if each not in old.with_install_scripts(name)]
    return News(sorted(added), scripts, entries_since(changelog, old, new))


def entries_since(changelog: str, old: Pin, new: Pin) -> str:
    """Returns the sections whose headings name a version after the old one, up to the new one."""
    if not (old.version and new.version):
        return ""
    headings = list(VERSION_HEADING.finditer(changelog))
    ends = [*(heading.start() for heading in headings[1:]), len(changelog)]
    sections = (
        changelog[heading.start() : end].strip()
        for heading, end in zip(headings, ends, strict=False)
        if is_older(old.version, than=heading[1]) and not is_older(new.version, than=heading[1])
    )
    return "\n\n".join(sections)
