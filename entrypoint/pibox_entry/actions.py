"""What a converge tells its caller."""

from __future__ import annotations

from typing import NamedTuple


class Obstacle(Exception):
    """Something on the volume that only the user can mend. The text names it."""


class Report(NamedTuple):
    changes: list[str]  # what was done, or in a dry run would be
    notes: list[str]  # what the user should know
    problems: list[str]  # why the volume is not as the image wants it

    @classmethod
    def empty(cls) -> Report:
        return cls([], [], [])
