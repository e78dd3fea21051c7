"""Plans default files, by the same three states as settings, and links."""

from __future__ import annotations

from typing import NamedTuple, Union

from ..manifest import File
from ..report import Report
from .observe import OFF, Observation, Offer, Seed

OLD = ".before-reset"


class Write(NamedTuple):
    change: str
    path: str
    source: str
    executable: bool
    keep_old_as: str | None = None


class Link(NamedTuple):
    change: str
    path: str
    target: str


class Remove(NamedTuple):
    change: str
    path: str


Action = Union[Write, Link, Remove, Seed]


def names_file(path: str, keys: list[str]) -> bool:
    """A key names a file, or a folder and so each file in it."""
    return any(f"{path}/".startswith(key.removeprefix("~/").rstrip("/") + "/") for key in keys)


def plan_files(wanted: dict[str, File], seen: Observation, reset: list[str]) -> tuple[list[Action], dict[str, str]]:
    """Returns the actions, and the digests to record."""
    actions: list[Action] = []
    written, last = {}, seen.record.files
    for path in (path for path in last if path not in wanted and seen.files[path] == last[path]):
        change = f"remove ~/{path}"
        actions.append(Remove(change, seen.places.file(path)))
    for path, file in wanted.items():
        place, on_disk = seen.places.file(path), seen.files[path]
        is_ours = on_disk == last.get(path)
        if is_ours or names_file(path, reset):
            written[path] = file.digest
            if on_disk != file.digest:
                keep = None if is_ours or on_disk is None else place + OLD
                change = f"write ~/{path}" + (f", and keep yours as ~/{path}{OLD}" if keep else "")
                actions.append(Write(change, place, file.source, file.executable, keep))
        elif path in last:
            written[path] = last[path]
    return actions, written


def plan_links(seen: Observation, report: Report) -> tuple[list[Action], dict[str, str]]:
    """Returns the actions, and the targets to record. A link that the user renamed to NAME.off keeps that name."""
    actions: list[Action] = []
    made: dict[str, str] = {}
    last, agent = seen.record.links, seen.places.agent
    for offer in seen.offers:
        name = _name_for(offer, seen, made)
        if name is None:
            report.notes.append(f"{offer.name} already exists, so {offer.target} is not linked.")
            continue
        place = name + OFF if seen.links[name + OFF] and not _is_ours(name, name, offer, seen) else name
        if seen.links[place] is None or _is_ours(place, name, offer, seen):
            made[name] = offer.target
            if seen.links[place] != offer.target:
                change = f"link {place} to {offer.target}"
                actions.append(Link(change, f"{agent}/{place}", offer.target))
    for name in (name for name in last if name not in made):
        for place in (place for place in (name, name + OFF) if seen.links[place] == last[name]):
            change = f"remove the link {place}"
            actions.append(Remove(change, f"{agent}/{place}"))
    return actions, made


def _is_ours(place: str, name: str, offer: Offer, seen: Observation) -> bool:
    return seen.links[place] is not None and seen.links[place] in (offer.target, seen.record.links.get(name))


def _name_for(offer: Offer, seen: Observation, made: dict[str, str]) -> str | None:
    """Chooses a link's name. The user's own skill of that name wins. An extension gets a second name instead."""
    names = [offer.name, offer.second_name] if offer.name.startswith("extensions/") else [offer.name]
    names = [name for name in names if name not in made]
    in_use = [name for name in names if seen.links[name + OFF] or _is_ours(name, name, offer, seen)]
    return next(iter(in_use + [name for name in names if seen.links[name] is None]), None)
