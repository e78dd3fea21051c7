"""Reads from a volume all that planning needs."""

from __future__ import annotations

import fnmatch
import os
from typing import Any, NamedTuple

from .. import discovery, settings_file
from ..discovery import FOREIGN, file_state
from ..manifest import Manifest, Package
from ..mounts import mount_points
from ..places import Places
from ..record import NewerRecord, Record, Stored, parse_record
from ..report import Report
from ..writing import draft_of
from .observe_copies import Copies, observe_copies

UNRECORDED = "pibox still registers its packages, but removes nothing."
OFF = ".off"
SHIPPED = ".pibox-shipped"  # as vendor.fit leaves it


class Observation(NamedTuple):
    places: Places
    settings_bytes: bytes
    settings: dict[str, Any]
    record: Record
    record_bytes: bytes | None  # None for a record that is not ours to rewrite
    copies: Copies
    offers: list[Offer]
    files: dict[str, str | None]
    links: dict[str, str | None]
    report: Report
    seeds: list[Seed]


def observe(manifest: Manifest, places: Places, settings_bytes: bytes) -> Observation:
    report = Report.empty()
    settings = settings_file.parse(settings_bytes, places.settings)
    stored, record_bytes = _read_record(places, report)
    record = stored.record
    if stored.pending:
        base = stored.pending if _was_replaced(places.settings, settings_bytes) else record
        record = settle(record, stored.pending, base, places)

    offered = [offer for package in manifest.packages if package.link for offer in offers(package, report.problems)]
    offered += offer_of_note(manifest.note, places.agent)
    names = {*record.links, *(name for offer in offered for name in (offer.name, offer.second_name))}
    links = {name: link_state(f"{places.agent}/{name}") for base in names for name in (base, base + OFF)}
    files = {path: file_state(places.file(path)) for path in {*manifest.files, *record.files}}
    linked: dict[str, list[str]] = {}
    for offer in offered:
        if offer.name.startswith("extensions/") and not (links[offer.name + OFF] or links[offer.second_name + OFF]):
            linked.setdefault(offer.package, []).append(offer.target)
    our_links = {f"{places.agent}/{name}" for name, target in record.links.items() if links[name] == target}
    copies = observe_copies([each for each in manifest.packages if each.register], linked, our_links, settings, places)
    seeds = [seed for package in manifest.packages for seed in unseeded(package)]
    return Observation(
        places, settings_bytes, settings, record, record_bytes, copies, offered, files, links, report, seeds
    )


def without_packages(seen: Observation) -> Observation:
    """Returns the observation for packages that are not installed yet. Links and copies are assumed not to change."""
    record = seen.record
    copies = Copies(record.copies, {override[1:]: name for override, name in record.overrides.items()}, [])
    note = "This plan leaves out links and duplicate packages, because the packages are not installed yet."
    return seen._replace(record=record._replace(links={}), offers=[], copies=copies, report=Report([], [note], []))


def settle(old: Record, new: Record, base: Record, places: Places) -> Record:
    """Returns the record after an interrupted plan. A file or link counts as new only if the disk shows that."""

    def is_linked(name: str) -> bool:
        states = [link_state(f"{places.agent}/{name}{ending}") for ending in ("", OFF)]
        return new.links[name] in states

    files = {path: digest for path, digest in new.files.items() if file_state(places.file(path)) == digest}
    links = {name: target for name, target in new.links.items() if is_linked(name)}
    return base._replace(files={**old.files, **files}, links={**old.links, **links})


def _read_record(places: Places, report: Report) -> tuple[Stored, bytes | None]:
    if not os.path.exists(places.record):
        return Stored(Record.empty()), b""
    with open(places.record, "rb") as file:
        content = file.read()
    try:
        return parse_record(content), content
    except NewerRecord:
        report.notes.append(f"{places.record} is from a newer pibox and is left alone. {UNRECORDED}")
        return Stored(Record.empty()), None
    except (ValueError, RecursionError) as error:
        report.notes.append(f"{places.record} is unreadable ({error}), so it is rewritten. {UNRECORDED}")
        return Stored(Record.empty()), content


def _was_replaced(path: str, content: bytes) -> bool:
    """A pending record is written while the draft exists, and the draft goes when it takes effect."""
    draft = draft_of(path)
    return not os.path.exists(draft) or settings_file.read(draft).rstrip() == content.rstrip()


class Seed(NamedTuple):
    """Creates a writable path. It then belongs to the user, so it is not recorded."""

    change: str
    path: str
    shipped: str | None  # without it, `path` is an empty folder


class Offer(NamedTuple):
    package: str
    name: str  # its path under the agent folder
    target: str

    @property
    def second_name(self) -> str:
        """The link's name if the user already has a file with the first one."""
        stem, ending = os.path.splitext(self.name) if self.name.endswith(discovery.SOURCE_ENDINGS) else (self.name, "")
        return f"{stem}.{self.package}{ending}"


def link_state(path: str) -> str | None:
    """Returns the target of a symlink, FOREIGN for anything else, or None if nothing is there."""
    return os.readlink(path) if os.path.islink(path) else FOREIGN if os.path.lexists(path) else None


def offers(package: Package, problems: list[str]) -> list[Offer]:
    if not os.path.exists(package.root):  # a `dev` package, where there is no workspace
        return []
    found = [Offer(package.name, f"extensions/{name}", path) for name, path in _extensions(package, problems).items()]
    return found + [Offer(package.name, f"skills/{name}", path) for name, path in _skills(package).items()]


def offer_of_note(note: str | None, agent: str) -> list[Offer]:
    """Offers pibox's own skill, unless the skills folder is a link or a mount, where it would be a broken link."""
    folder = f"{agent}/skills"
    is_plain = os.path.isdir(folder) and not os.path.islink(folder) and os.access(folder, os.W_OK)
    is_usable = note and (not os.path.lexists(folder) or (is_plain and folder not in mount_points()))
    return [Offer("pibox", "skills/pibox", note)] if note and is_usable else []


def unseeded(package: Package) -> list[Seed]:
    seeds = []
    for path, kept in package.writable.items():
        shipped: str | None = f"{package.root}/{SHIPPED}/{path.rstrip('/')}"
        shipped = shipped if shipped and os.path.exists(shipped) else None
        # A file that the source does not have is left for the package to make.
        place = kept if shipped or path.endswith("/") else os.path.dirname(kept)
        if not os.path.lexists(place):
            seeds.append(Seed(f"create {place}, which {package.name} writes to", place, shipped))
    return list(dict.fromkeys(seeds))


def _extensions(package: Package, problems: list[str]) -> dict[str, str]:
    folder = f"{package.path}/extensions" if os.path.isdir(f"{package.path}/extensions") else package.path
    paths = [folder] if os.path.isfile(folder) else list(discovery.loose_extensions(folder))
    if isinstance(package.link, list):
        known = {name: path for path in paths for name in (os.path.basename(path), _stem(path))}
        matches = {
            name: [known[name]] if name in known else [known[n] for n in fnmatch.filter(known, name)]
            for name in package.link
        }
        if missing := [name for name, found in matches.items() if not found]:
            problems.append(f"{package.name} has no extension {', '.join(missing)} to link.")
        paths = [path for found in matches.values() for path in found]
    # An extensions/index.ts would hide every other file there.
    return {(package.name + path[-3:] if _stem(path) == "index" else os.path.basename(path)): path for path in paths}


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _skills(package: Package) -> dict[str, str]:
    found = {}
    for folder in (f"{package.path}/skills", f"{package.path}/skill"):
        inside = {name: f"{folder}/{name}" for name in discovery.names_in(folder)}
        found.update({package.name: folder} if os.path.isfile(f"{folder}/SKILL.md") else inside)
    return {name: path for name, path in found.items() if os.path.isdir(path)}
