"""Reads from a volume all that planning needs."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from . import settings_file
from .actions import Report, Seed
from .manifest import Manifest
from .observe_copies import Copies, observe_copies
from .observe_files import OFF, Offer, file_state, link_state, offer_of_note, offers, unseeded
from .places import Places
from .record import NewerRecord, Record, Stored, parse_record
from .writing import draft_of

UNRECORDED = "pibox still registers its packages, but removes nothing."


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
