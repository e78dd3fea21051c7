"""Finds which of the moved pins work together, in a bounded number of builds. It only decides; the caller builds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

BUILD_LIMIT = 10
NOT_TRIED = f"It was not tried, because the limit of {BUILD_LIMIT} builds was reached. Run the upgrade again."


class Failure(NamedTuple):
    reason: str
    blamed: Mapping[str, str]  # why each package, or pi, has failed, whether or not its pin had moved
    mentioned: frozenset[str] = frozenset()  # the other packages that those reasons name


Attempt = Callable[[frozenset[str]], Failure | None]  # moves only these pins


class Search:
    """Tries all pins at once. After a failure it sets the suspects aside, or else halves the group.

    `accepted` only ever grows to a set that has passed as a whole.
    """

    def __init__(self, names: Sequence[str], attempt: Attempt) -> None:
        self.accepted: frozenset[str] = frozenset()
        self.failed: dict[str, str] = {}
        self._attempt, self._outcomes = attempt, dict[frozenset[str], Failure | None]()
        self._waiting = [sorted(names, key=lambda name: name != "pi")] if names else []
        self._suspects: list[str] = []
        self._blamed: dict[tuple[str, bool], str] = {}  # by name, and by whether pi had moved in that attempt

    def run(self) -> "Search":
        while self._waiting or self._suspects:
            self._suspects.sort(key=lambda name: name != "pi")  # a package may fail only with one version of pi
            self._try(self._waiting.pop(0) if self._waiting else [self._suspects.pop(0)])
        return self

    def _try(self, group: list[str]) -> None:
        moved = self.accepted.union(group)
        if len(group) == 1 and group != ["pi"] and (known := self._blamed.get((group[0], "pi" in moved))):
            self.failed[group[0]] = known
            return
        if moved not in self._outcomes:
            if len(self._outcomes) == BUILD_LIMIT:
                self.failed |= {name: self._blamed.get((name, "pi" in moved), NOT_TRIED) for name in group}
                return
            self._outcomes[moved] = self._attempt(moved)
        if (failure := self._outcomes[moved]) is None:
            self.accepted = moved
            if "pi" in group:  # what failed may have needed this pi
                self._suspects += self.failed
                self.failed = {}
        elif len(group) == 1:
            own_reason = None if group == ["pi"] else failure.blamed.get(group[0])  # pi's names no package's error
            self.failed[group[0]] = own_reason or failure.reason
        else:
            self._blamed |= {(name, "pi" in moved): why for name, why in failure.blamed.items() if name in group}
            self._divide(group, failure)

    def _divide(self, group: list[str], failure: Failure) -> None:
        suspects = [name for name in group if name in failure.blamed and name != "pi"]
        suspects = suspects or [name for name in group if name in failure.mentioned]
        if not suspects and failure.blamed and "pi" in group:  # a package that has not moved fails
            suspects = ["pi"]
        self._suspects += suspects
        rest, middle = [name for name in group if name not in suspects], len(group) // 2
        self._waiting[:0] = filter(None, [rest] if suspects else [group[:middle], group[middle:]])
