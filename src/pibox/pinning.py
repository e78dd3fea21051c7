"""The lock that a project should have now. Writing it is left to the caller, who may first build from it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pibox import trust
from pibox.config.project import Project
from pibox.config.sources import Npm
from pibox.errors import BadInput, StepFailed
from pibox.lock.file import BasePin, Lock, read_lock, write_lock
from pibox.lock.update import Request, Resolver, outdated, relock, wanted
from pibox.storage import exclusive
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
BASE = "image.base"  # its name among the pins to move


@dataclass(frozen=True)
class Pinning:
    project: Project
    old: Lock | None
    new: Lock
    resolve: Resolver

    def save(self) -> None:
        if self.new != self.old:
            write_lock(self.project.workspace.lock_file, self.new)
            trust.follow_lock(self.project.workspace, self.old, self.new)

    def held_back(self, names: list[str]) -> dict[str, str]:
        """The latest version of each of these that pibox.toml keeps at another."""
        origins = {name: package.origin for name, package in wanted(self.project).items() if name in names}
        requests = {
            name: Request(f"{origin.name}@latest", None, None, {}, peek=True)
            for name, origin in origins.items()
            if isinstance(origin, Npm) and origin.range != "latest"
        }
        answers = self.resolve(requests) if requests else {}
        latest = {name: answer["version"] for name, answer in answers.items() if "version" in answer}
        return {name: version for name, version in latest.items() if version != self.new.pins[name].version}


@contextmanager
def turn_at_lock(project: Project, *, moving: bool = False) -> Iterator[None]:
    """Of hosts side by side, one writes the lock, and the others wait and take its pins."""
    workspace = project.workspace

    def needs_writing() -> bool:
        return moving or bool(outdated(project, read_lock(workspace.lock_file)))

    if needs_writing():
        with exclusive(workspace.state / "pins.lock", lambda: log.info("Waiting for pibox.lock")):
            if needs_writing():
                yield
                return
    yield


@contextmanager
def changing(workspace: Workspace) -> Iterator[None]:
    with exclusive(workspace.box_state / "lock", lambda: log.info("Waiting for another pibox in this workspace")):
        yield


def pins_named(project: Project, only: list[str]) -> list[str]:
    """All of them, unless `only` names some."""
    names = [BASE, "pi", *project.config.packages]
    if unknown := [name for name in only if name not in names]:
        raise BadInput("usage", f"There is no package {unknown[0]}.", f"Choose from: {', '.join(names)}")
    return only or names


def require_current(project: Project, lock: Lock | None) -> None:
    if names := outdated(project, lock):
        found = f"is out of date for {', '.join(names)}" if lock else "does not exist"
        message = f"{project.workspace.lock_file} {found}, and --locked forbids writing it."
        raise StepFailed("lock-outdated", message, "Run: pibox lock")


def starting_lock(project: Project, *, locked: bool) -> tuple[Lock | None, BasePin | None]:
    """The lock as it stands, and its base's pin if that still fits."""
    old = read_lock(project.workspace.lock_file)
    if locked:
        require_current(project, old)
    return old, old.base if old and old.base and old.base.image == project.config.image.base else None


def pin_with(resolve: Resolver, project: Project, *, locked: bool = False, moving: Collection[str] = ()) -> Pinning:
    old, base = starting_lock(project, locked=locked)
    return Pinning(project, old, relock(project, old, base, resolve, moving), resolve)
