"""Pins for an image: those of the packages, resolved in a container, and the base's."""

from dataclasses import dataclass
from functools import partial

from pibox.config.project import Project
from pibox.image.base import Base, obtain_base
from pibox.image.resolver import resolve_in_container
from pibox.pinning import BASE, Moves, Pinning, pin_with, starting_pair


@dataclass(frozen=True)
class ImagePinning(Pinning):
    base: Base


def pin(project: Project, moves: Moves, *, pull: bool = True) -> ImagePinning:
    """Without `pull`, the base image's pin stays even where it is to move."""
    pair = starting_pair(project, moves)
    base = obtain_base(project.base, pair.base, refresh=pull and BASE in moves.moving)
    base_pin = pair.base if moves.locked and not pair.is_own_base else base.pin
    return ImagePinning(
        **vars(pin_with(partial(resolve_in_container, project, base), pair, base_pin, moves)), base=base
    )
