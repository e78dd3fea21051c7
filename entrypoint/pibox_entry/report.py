"""What a change to a home directory tells its caller."""

from __future__ import annotations

import errno
from typing import NamedTuple

CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk is full (over quota)",
    errno.EEXIST: "a file is in the way of a folder",
    errno.ENOTDIR: "a file is in the way of a folder",
    errno.EROFS: "it is on a read-only mount",
    errno.EACCES: "it is read-only, or belongs to another user",
}


class Report(NamedTuple):
    changes: list[str]  # what was done, or in a dry run would be
    notes: list[str]  # what the user should know
    problems: list[str]  # why the volume is not as the image wants it

    @classmethod
    def empty(cls) -> Report:
        return cls([], [], [])

    def extend(self, other: Report) -> None:
        for own, more in zip(self, other):
            own.extend(more)


class FailedWrite(str):
    """A problem that only trying shows, so a dry run has to remember it."""


def cause_of(error: OSError) -> str | None:
    return CAUSES.get(error.errno or 0, error.strerror)


def describe(error: OSError, path: str) -> FailedWrite:
    return FailedWrite(f"Cannot update {path}: {cause_of(error)}. No file was left half written.")


def failed_writes(report: Report) -> list[str]:
    return [problem for problem in report.problems if isinstance(problem, FailedWrite)]
