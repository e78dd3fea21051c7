"""Works out a project's new lock. The caller writes it, usually after a build from it has passed."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.project import file_changes
from pibox.project.approved import ApprovedProject
from pibox.project.config.sources import Npm
from pibox.project.file_changes import FileChange
from pibox.project.lock.file import BasePin, Lock, Pin, lock_of
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import Request, Resolver, locked_packages, outdated, repin
from pibox.project.trust import following, withholding
from pibox.project.trust.following import Move
from pibox.project.trust.grants import pin_grants

log = logging.getLogger(__name__)
BASE = "image.base"  # its name among the pins to move


@dataclass(frozen=True)
class Pinning:
    project: ApprovedProject
    pair: LockPair
    new: Lock
    resolve: Resolver
    locked: bool
    for_the_team: dict[str, Pin]

    @property
    def old(self) -> Lock | None:
        return self.pair.lock

    def changes(self, *moves: Move) -> list[FileChange]:
        """Returns the changes to the locks and to the approvals. `moves` are approved with them."""
        if locks := self._lock_changes:
            old, new = pin_grants(self.pair.pins, self.pair.base), pin_grants(self.new.pins, self.new.base)
            moves = (*moves, following.of_pins(self.project, old, new))
        return [*locks, *following.approval_changes(self.project.workspace, *moves)]

    def save(self, edits: Sequence[FileChange] = (), *moves: Move) -> list[Path]:
        """Writes the locks, together with any edits of the config. Returns the lock files that changed."""
        if edits or self._lock_changes:
            with file_changes.files_mutex(self.project.workspace):
                file_changes.commit(self.project.workspace, [*edits, *self.changes(*moves)])
            self.pair.note_saved(self.new, self._lock_changes)
        return [Path(change.path) for change in self._lock_changes]

    @cached_property
    def _lock_changes(self) -> list[FileChange]:
        return self.pair.changes(self.new, self.for_the_team, locked=self.locked)

    def held_back(self, names: list[str]) -> dict[str, str]:
        """Returns the latest version of each package that pibox.toml keeps at an older one."""
        origins = {name: package.origin for name, package in locked_packages(self.project).items() if name in names}
        requests = {
            name: Request(f"{origin.name}@latest", None, None, {}, peek=True)
            for name, origin in origins.items()
            if isinstance(origin, Npm) and origin.range != "latest"
        }
        answers = self.resolve(requests) if requests else {}
        latest = {name: answer["version"] for name, answer in answers.items() if "version" in answer}
        return {name: version for name, version in latest.items() if version != self.new.pins[name].version}


def pins_named(project: ApprovedProject, only: list[str]) -> list[str]:
    """Returns the names in `only` after checking them, or all names if it is empty."""
    names = [BASE, *locked_packages(project)]
    if unknown := [name for name in only if name not in names]:
        raise BadInput("usage", f"There is no package {unknown[0]}.", f"Choose from: {', '.join(names)}")
    return only or names


def require_current(project: ApprovedProject) -> None:
    """Fails if pibox.lock is out of date. The user's private lock is not checked."""
    pair = LockPair(project)
    in_use = lock_of({"pi": pair.shared.pi, **pair.pins}, pair.base) if pair.shared else None
    names = [name for name in outdated(project, in_use) if name not in pair.own_names] if in_use else pair.team_names
    if names:
        found = f"is out of date for {', '.join(names)}" if pair.shared else "does not exist"
        message = f"{project.workspace.lock_file} {found}, and --locked forbids writing it."
        raise StepFailed("lock-outdated", message, f"Run: {advise('lock')}")


class LockOptions(NamedTuple):
    """What a command may do to the lock."""

    locked: bool = False
    moving: Collection[str] = ()  # pins to update even though they still fit the config
    whole: bool = False  # also pin the packages of pibox.toml that the user overrides
    dry_run: bool = False  # pull no newer base image


def pin_with(
    resolve: Resolver, project: ApprovedProject, pair: LockPair, base: BasePin | None, options: LockOptions
) -> Pinning:
    shared = pair.shared.pins if pair.shared else {}
    kept = {name: pin for name, pin in (pair.seeds() | pair.pins).items() if name not in options.moving}
    new = lock_of(repin(project, locked_packages(project), kept, resolve), base)
    # A lock always has a pi.
    others = [name for name in pair.overridden if options.whole or (name == "pi" and not shared)]
    if options.locked or not others:
        return Pinning(project, pair, new, resolve, options.locked, {})
    team = withholding.for_the_team(project)
    for name in (name for name in others if name != "pi" and name not in team.config.packages):
        log.warning("%s is not pinned for your team, because its source in pibox.toml has never been approved.", name)
    return Pinning(project, pair, new, resolve, options.locked, repin(team, others, shared, resolve))


def starting_pair(project: ApprovedProject, options: LockOptions) -> LockPair:
    if options.locked:
        require_current(project)
    return LockPair(project)
