"""The lock that a project should have now. Writing it is left to the caller, who may first build from it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from pibox.config.project import Project
from pibox.errors import StepFailed
from pibox.image.base import Base, obtain_base
from pibox.image.resolver import resolve_in_container
from pibox.lock.file import Lock, read_lock, write_lock
from pibox.lock.update import outdated, relock
from pibox.verify import Pinned

BASE = "image.base"  # its name among the pins to move


@dataclass(frozen=True)
class Pinning:
    project: Project
    old: Lock | None
    new: Lock
    base: Base

    def save(self) -> None:
        if self.new != self.old:
            write_lock(self.project.workspace.lock_file, self.new)


def require_current(project: Project, lock: Lock | None) -> None:
    if names := outdated(project, lock):
        found = f"is out of date for {', '.join(names)}" if lock else "does not exist"
        message = f"{project.workspace.lock_file} {found}, and --locked forbids writing it."
        raise StepFailed("lock-outdated", message, "Run: pibox lock")


def pin(project: Project, *, locked: bool = False, moving: Collection[str] = (), pull: bool = True) -> Pinning:
    """Without `pull`, the base image's pin stays even where it is to move."""
    old = read_lock(project.workspace.lock_file)
    if locked:
        require_current(project, old)
    base_pin = old.base if old and old.base and old.base.image == project.config.image.base else None
    base = obtain_base(project.base, base_pin, refresh=pull and BASE in moving)
    if not locked and project.base == project.config.image.base:  # PIBOX_BASE is one person's, and the lock is shared
        base_pin = base.pin
    return Pinning(
        project, old, relock(project, old, base_pin, partial(resolve_in_container, project, base), moving), base
    )


def expectations(lock: Lock | None) -> dict[str, Pinned]:
    pins = lock.pins if lock else {}
    return {name: Pinned(pin.fingerprint, pin.version, pin.name, pin.peers) for name, pin in pins.items()}
