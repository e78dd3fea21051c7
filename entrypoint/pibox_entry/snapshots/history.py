"""Reads the log: which changes a request means, and what each path has been through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ..protocol import EntryError
from .scan import LeftOut
from .scope import WORKSPACE, Scope
from .store import GIT_HISTORY, Area, Change, Step, Version, same


class Refusal(EntryError):
    """The request is wrong. The host chooses its advice by the code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message, code)


class Selection(NamedTuple):
    """The changes to take back."""

    checkpoint: Step  # the earliest that they come after
    steps: frozenset[str] = frozenset()
    marks: frozenset[int] = frozenset()
    is_everything: bool = False

    def has(self, change: Change) -> bool:
        return self.is_everything or change.step in self.steps or change.mark in self.marks


class Run(NamedTuple):
    """Changes to one path in a row, which are all chosen or all not."""

    is_chosen: bool
    old: Version | None
    new: Version | None
    changes: list[Change]

    @property
    def number(self) -> int:
        return self.changes[0].number


class History:
    def __init__(self, scope: Scope, area: Area, steps: Sequence[Step], selection: Selection) -> None:
        self.area, self.selection = area, selection
        self._undos = {step.id for step in steps if step.reason == "undo"}
        self.chains: dict[str, list[Change]] = {}
        for change in area.changes_since(selection.checkpoint.since):
            self.chains.setdefault(change.path, []).append(change)
        left_out = LeftOut(scope.leave_out())  # a path may have been hidden since
        self.chains = {path: chain for path, chain in self.chains.items() if not left_out.covers(path)}

    def in_force(self, path: str) -> list[Change]:
        """Leaves out the changes that have been undone, and the undos that nobody has asked about."""
        chain, undone = self.chains.get(path, []), set()
        for change in reversed(chain):
            if change.undone_by and change.undone_by not in undone:
                undone.add(change.number)
        return [
            each
            for each in chain
            if each.number not in undone and (each.step not in self._undos or each.step in self.selection.steps)
        ]

    def runs(self, path: str) -> list[Run]:
        """Leaves out each run that ends where it began."""
        groups = ((is_chosen, [*group]) for is_chosen, group in groupby(self.in_force(path), self.selection.has))
        runs = (Run(is_chosen, group[0].old, group[-1].new, group) for is_chosen, group in groups)
        return [run for run in runs if not same(run.old, run.new)]

    def by(self, path: str) -> str:
        changes = [each for each in self.in_force(path) if each.step not in self._undos]
        authors = {"agent" if each.step else "you" for each in changes}
        return "both" if len(authors) > 1 else next(iter(authors), "you")

    def version_before(self, path: str, number: int) -> Version | None:
        later = [each for each in self.chains.get(path, []) if each.number >= number]
        return later[0].old if later else self.area.version(path)


def selection_of(step: Step, steps: Sequence[Step], *, is_everything: bool = False) -> Selection:
    own = frozenset(each.id for each in steps if step.id in (each.id, each.session))
    return Selection(step, frozenset() if is_everything else own, is_everything=is_everything)


def choose(area: Area, steps: Sequence[Step], *, is_everything: bool) -> Step:
    """Returns the session that has changed something last. It stays the same once that has been undone."""
    sessions = [each for each in steps if each.reason == "pi"]
    require_part(sessions[0], area.part, is_named=False)
    if is_everything:
        return sessions[0]
    session_of, by_id = {each.id: each.session for each in steps}, {each.id: each for each in sessions}
    latest = {session_of.get(step): number for step, number in area.last_change_by_step()}
    for name in sorted(by_id.keys() & latest.keys(), key=lambda name: -latest[name]):
        if net_changes(area, selection_of(by_id[name], steps).steps):
            for later in (each for each in sessions if each.since >= latest[name]):
                require_part(later, area.part, is_named=False)
            return by_id[name]
    return sessions[0]


def require_part(step: Step, part: str, *, is_named: bool = True) -> None:
    if part in step.parts.split():
        return
    what = "the workspace" if part == WORKSPACE else "pi's folder"
    if is_named:
        raise Refusal("no-snapshot", f"The checkpoint {step.id} does not include {what}.")
    raise Refusal("no-snapshot", f"The session {step.id} ran without a checkpoint of {what}. Name an older one.")


def net_changes(area: Area, steps: Iterable[str]) -> list[Change]:
    """Returns one change for each path that these steps have left different. git's new history does not count."""
    net: dict[str, Change] = {}
    for change in sorted(change for step in steps for change in area.changes_of(step)):
        net[change.path] = change._replace(old=net.get(change.path, change).old)
    return [each for each in net.values() if not same(each.old, each.new) and not _is_new_history(each)]


def _is_new_history(change: Change) -> bool:
    return bool(change.new and change.new.role == GIT_HISTORY)


def kind_of(old: Version | None, new: Version | None) -> str:
    return "added" if not old else "removed" if not new else "modified"


def listed(area: Area, steps: Sequence[Step]) -> list[dict[str, Any]]:
    """Returns the sessions and the undos, each with its prompts."""

    def changed(ids: Iterable[str]) -> Counter[str]:
        files = (each for each in net_changes(area, ids) if any(map(_is_users_file, (each.old, each.new))))
        return Counter(kind_of(each.old, each.new) for each in files)

    prompts: dict[str, list[Step]] = {}
    for step in reversed(steps):
        prompts.setdefault(step.session, []).extend([step] if step.reason == "prompt" else [])
    return [
        {
            **described(step),
            "changed": changed([step.id, *(each.id for each in prompts[step.id])]),
            "prompts": [
                {"id": each.id, "time": each.time, "text": each.text, "changed": changed([each.id])}
                for each in prompts[step.id]
            ],
        }
        for step in steps
        if step.reason != "prompt"
    ]


def _is_users_file(version: Version | None) -> bool:
    return bool(version and not version.role and not version.is_folder)


def described(step: Step) -> dict[str, Any]:
    return {"id": step.id, "time": step.time, "reason": step.reason, "parts": step.parts.split()}
