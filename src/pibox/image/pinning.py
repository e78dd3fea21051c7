"""Pins for an image: those of the packages, resolved in a container, and the base's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from pibox.config.project import Project
from pibox.image.base import Base, obtain_base
from pibox.image.resolver import resolve_in_container
from pibox.pinning import BASE, Moves, Pinning, pin_with, starting_pair


@dataclass(frozen=True)
class ImagePinning(Pinning):
    base: Callable[[], Base]  # someone who runs a pushed image may never need it


def pin(project: Project, moves: Moves, *, pull: bool = True) -> ImagePinning:
    """Without `pull`, the base image's pin stays even where it is to move."""
    pair = starting_pair(project, moves)
    base = cache(lambda: obtain_base(project.base, pair.base, refresh=pull and BASE in moves.moving))
    stays = (moves.locked and not pair.is_own_base) or (project.config.image.from_ and not moves.whole)
    pinning = pin_with(
        lambda requests: resolve_in_container(project, base(), requests),
        pair,
        pair.base if stays else base().pin,
        moves,
    )
    return ImagePinning(**vars(pinning), base=base)
