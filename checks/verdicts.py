"""How a check ends, other than by passing. No `assert`: python -O would turn each one into a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

Say = Callable[[str], None]


class Verdict(Exception):
    def __init__(self, status: str, message: str, involved: Sequence[str] = ()) -> None:
        self.involved = involved
        super().__init__(message)
        self.status = status


def fail(message: str, involved: Iterable[str] = ()) -> NoReturn:
    """`involved` are the packages that have a part in it, beside the subject of the check."""
    raise Verdict("fail", message, sorted(involved))


def warn(message: str) -> NoReturn:
    raise Verdict("warn", message)


def could_not_ask(message: str) -> NoReturn:
    raise Verdict("unknown", message)


def skipped(message: str) -> NoReturn:
    """Reports something that pi skips on purpose. For a check that does not apply, use pytest.skip instead."""
    raise Verdict("skip", message)
