"""Works out a project's new lock. The caller writes it, usually after a build from it has passed."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import flock
from pibox.project import trust
from pibox.project.config.project import Project
from pibox.project.config.sources import Npm
from pibox.project.lock.file import BasePin, Lock, Pin, lock_of
from pibox.project.lock.pair import LockPair, current_lock
from pibox.project.lock.update import Request, Resolver, locked_packages, outdated, repin
from pibox.project.trust.grants import pin_grants
from pibox.project.workspace import Workspace

log = logging.getLogger(__name__)
BASE = "image.base"  # its name among the pins to move


@dataclass(frozen=True)
class Pinning:
    pair: LockPair
    new: Lock
    resolve: Resolver
    locked: bool
    for_the_team: dict[str, Pin]

    @property
    def project(self) -> Project:
        return self.pair.project

    @property
    def old(self) -> Lock | None:
        return self.pair.lock

    def save(self) -> list[Path]:
        """Writes the locks, and returns the files that changed."""
        written = self.pair.save(self.new, self.for_the_team, locked=self.locked)
        if written:
            old, new = pin_grants(self.pair.pins, self.pair.base), pin_grants(self.new.pins, self.new.base)
            trust.follow_lock(self.project, old, new)
        return written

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


@contextmanager
def lock_file_mutex(project: Project, *, moving: bool = False) -> Iterator[None]:
    """Lets one of several hosts write the lock. The others wait, and then use its pins."""
    workspace = project.workspace

    def needs_writing() -> bool:
        return moving or bool(outdated(project, current_lock(project)))

    if needs_writing():
        with flock(workspace.state / "pins.lock", lambda: log.info("Waiting for pibox.lock")):
            if needs_writing():
                yield
                return
    yield


@contextmanager
def workspace_mutex(workspace: Workspace) -> Iterator[None]:
    with flock(workspace.box_state / "lock", lambda: log.info("Waiting for another pibox in this workspace")):
        yield


def pins_named(project: Project, only: list[str]) -> list[str]:
    """Returns the names in `only` after checking them, or all names if it is empty."""
    names = [BASE, *locked_packages(project)]
    if unknown := [name for name in only if name not in names]:
        raise BadInput("usage", f"There is no package {unknown[0]}.", f"Choose from: {', '.join(names)}")
    return only or names


def require_current(project: Project) -> None:
    """Fails if pibox.lock is out of date. The user's private lock is not checked."""
    if names := (pair := LockPair(project)).lacking_for_the_team():
        found = f"is out of date for {', '.join(names)}" if pair.shared else "does not exist"
        message = f"{project.workspace.lock_file} {found}, and --locked forbids writing it."
        raise StepFailed("lock-outdated", message, f"Run: {advise('lock')}")


class LockOptions(NamedTuple):
    """What a command may do to the lock."""

    locked: bool = False
    moving: Collection[str] = ()  # pins to update even though they still fit the config
    whole: bool = False  # also pin the packages of pibox.toml that the user overrides
    dry_run: bool = False  # pull no newer base image


def pin_with(resolve: Resolver, pair: LockPair, base: BasePin | None, options: LockOptions) -> Pinning:
    project, shared = pair.project, pair.shared.pins if pair.shared else {}
    kept = {name: pin for name, pin in (pair.seeds() | pair.pins).items() if name not in options.moving}
    new = lock_of(repin(project, locked_packages(project), kept, resolve), base)
    # A lock always has a pi.
    others = [name for name in pair.overridden if options.whole or (name == "pi" and not shared)]
    for_the_team = {} if options.locked else repin(project.team, others, shared, resolve)
    return Pinning(pair, new, resolve, options.locked, for_the_team)


def starting_pair(project: Project, options: LockOptions) -> LockPair:
    if options.locked:
        require_current(project)
    return LockPair(project)
