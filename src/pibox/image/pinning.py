"""Pins for an image: those of the packages, resolved in a container, and the base's."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from pibox.config.project import Project
from pibox.image.base import Base, obtain_base
from pibox.image.resolver import resolve_in_container
from pibox.lock.update import relock
from pibox.pinning import BASE, Pinning, starting_lock


@dataclass(frozen=True)
class ImagePinning(Pinning):
    base: Base


def pin(project: Project, *, locked: bool = False, moving: Collection[str] = (), pull: bool = True) -> ImagePinning:
    """Without `pull`, the base image's pin stays even where it is to move."""
    old, base_pin = starting_lock(project, locked=locked)
    base = obtain_base(project.base, base_pin, refresh=pull and BASE in moving)
    if not locked and project.base == project.config.image.base:  # PIBOX_BASE is one person's, and the lock is shared
        base_pin = base.pin
    resolve = partial(resolve_in_container, project, base)
    return ImagePinning(project, old, relock(project, old, base_pin, resolve, moving), resolve, base)
