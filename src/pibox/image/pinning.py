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


def pin(project: Project, *, locked: bool = False, moving: Collection[str] = ()) -> Pinning:
    file = project.workspace.lock_file
    old = read_lock(file)
    if locked and (names := outdated(project, old)):
        found = f"is out of date for {', '.join(names)}" if old else "does not exist"
        raise StepFailed("lock-outdated", f"{file} {found}, and --locked forbids writing it.", "Run: pibox lock")
    base_pin = old.base if old and old.base and old.base.image == project.config.image.base else None
    base = obtain_base(project.base, base_pin, refresh=BASE in moving)
    if not locked and project.base == project.config.image.base:  # PIBOX_BASE is one person's, and the lock is shared
        base_pin = base.pin
    return Pinning(
        project, old, relock(project, old, base_pin, partial(resolve_in_container, project, base), moving), base
    )


def expectations(lock: Lock | None) -> dict[str, Pinned]:
    pins = lock.pins if lock else {}
    return {name: Pinned(pin.fingerprint, pin.version, pin.name, pin.peers) for name, pin in pins.items()}
