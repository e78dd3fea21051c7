"""Builds the candidates of an upgrade, and tries each on a copy of the user's set-up."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pibox.command.mutex import pins_mutex
from pibox.core.errors import StepFailed
from pibox.core.operation import Operation
from pibox.features.verify.own_setup import turn_with
from pibox.project import file_changes
from pibox.project.file_changes import FileChange
from pibox.project.lock.file import Lock
from pibox.project.lock.update import outdated
from pibox.project.pinning import Pinning
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, MachineTarget
from pibox.verify.probe import TurnPlan
from pibox.verify.runner import VerifyReport, tool_checks

log = logging.getLogger(__name__)

BUILD_LIMIT = 10
NOT_TRIED = f"It was not tried, because the limit of {BUILD_LIMIT} builds was reached. Run the upgrade again."
FAILED = "The upgrade fails with your settings and extensions."
HINT = "Fix the problem above, or keep that package at its version in pibox.toml."
# Unlike a full disk or a registry that does not answer, these errors depend on the versions.
CAUSED_BY_A_PIN = {
    "probe-failed",
    "upgrade-failed",
    "vendor",
    "unknown-package",
    "too-new",
    "integrity",
    "tool",
    "build",
    "base-unusable",
}


@dataclass
class PendingUpgrade(Operation[MachineTarget]):
    """Once the box runs the new build, the lock follows. Until then, the new build is only discarded."""

    kind, subject = "upgrade", "the versions of pi and its packages"

    place: str
    build_id: str
    new_tag: str | None  # None if the build existed before this upgrade
    changes: list[FileChange] = field(default_factory=list)  # to the lock and the approvals
    is_switching: bool = False
    is_switched: bool = False

    @staticmethod
    def place_of(workspace: Workspace) -> str:
        return f"{'native' if workspace.native else 'box'} {workspace.box_state}"

    @classmethod
    def of(cls, target: MachineTarget, build: Build) -> "PendingUpgrade":
        return cls(cls.place_of(target.workspace), build.id, build.tag if build.verify_report else None)

    def finish_or_roll_back(self) -> str:
        if not (self.is_switched or (self.is_switching and self.on.build_in_use() == self.build_id)):
            if self.new_tag is not None:
                self.on.discard(Build(self.build_id, self.new_tag))
            return "Nothing was upgraded."
        with suppress(StepFailed):
            file_changes.commit(self.on.workspace, [FileChange(*each) for each in self.changes])
            return "The upgrade was completed."
        return "pibox.lock was changed during the upgrade, and is kept as it is. The next command follows that file."


def abandoned(target: MachineTarget) -> list[PendingUpgrade]:
    return PendingUpgrade.abandoned(target, place=PendingUpgrade.place_of(target.workspace))


def recover(target: MachineTarget) -> None:
    if abandoned(target):
        with pins_mutex(target.workspace):
            PendingUpgrade.recover_abandoned(target, place=PendingUpgrade.place_of(target.workspace))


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


@dataclass(frozen=True)
class Candidate:
    pinning: Pinning
    build: Build
    pending: PendingUpgrade


class Trials:
    """Holds one candidate at a time. Unless that one is switched to, it is discarded when `held` is closed."""

    def __init__(self, target: MachineTarget, start: Pinning, old: Build | None, held: ExitStack) -> None:
        self.target, self.project, self.start, self.old, self._held = target, start.project, start, old, held
        self._candidate: Candidate | None = None
        self._passed: list[tuple[Lock, VerifyReport]] = []

    def built(self, pinning: Pinning) -> Candidate:
        if not (self._candidate and self._candidate.pinning.new == pinning.new):
            self._candidate = None
            self._held.close()
            build = self.target.build(pinning)
            pending = self._held.enter_context(PendingUpgrade.of(self.target, build).running(self.target))
            self._candidate = Candidate(pinning, build, pending)
        return self._candidate

    def check(self, pinning: Pinning) -> VerifyReport:
        """Returns the report of the candidate's turn, or raises the reason not to use it."""
        if report := next((report for lock, report in self._passed if lock == pinning.new), None):
            return report
        before, build = self.before, self.built(pinning).build
        log.info("Checking the upgrade against a copy of your settings and extensions")
        self.target.probe(build, self.project, pinning.new, user_files=True, custom=True).require(
            "upgrade-failed", FAILED, HINT
        )
        report = turn_with(build, self.target, self.project, pinning.new, TurnPlan(tool_checks(self.project)))
        if report.turn_faults and not before:
            before = self._rebuilt_before
        _with_new_faults_failing(report, before).require("upgrade-failed", FAILED, HINT)
        self._passed.append((pinning.new, report))
        return report

    @cached_property
    def before(self) -> VerifyReport | None:
        """The same turn with the versions that are in use."""
        if not self.old:
            return None
        log.info("Running a test turn with the versions that you have now")
        return turn_with(self.old, self.target, self.project, self.start.old, TurnPlan())

    @cached_property
    def _rebuilt_before(self) -> VerifyReport | None:
        """In a fresh clone, the locked versions have to be built to tell whether a fault is new."""
        old = self.start.old
        if not old or outdated(self.project, old):
            return None
        log.info("Building the locked versions, to see whether they have that fault too")
        try:
            build = self.built(self.start.taking(self.start.moved, old)).build
        except StepFailed as error:
            if error.code not in CAUSED_BY_A_PIN:
                raise
            return None
        return turn_with(build, self.target, self.project, old, TurnPlan())


def _with_new_faults_failing(report: VerifyReport, before: VerifyReport | None) -> VerifyReport:
    """A fault that the old versions have too stays a warning, as does any fault if there is nothing to compare with."""
    known = {(fault["subject"], fault["kind"]) for fault in (before or report).turn_faults}
    if before and before.tools is None:  # the old pi does not start, and this upgrade may be the way out
        return report
    new = [
        {"id": "pi.turn", "subject": fault["subject"], "status": "fail", "message": fault["message"]}
        for fault in report.turn_faults
        if (fault["subject"], fault["kind"]) not in known
    ]
    return VerifyReport([*report.checks, *new], report.packages, report.tools, report.found)


def failure_of(error: StepFailed, names: list[str]) -> Failure:
    """Reads from an error which of these packages it is about."""
    checks = error.fields.get("checks")
    if not isinstance(checks, list):
        name = error.fields.get("package")
        return Failure(error.message, {str(name): error.detail} if name else {})
    failed = [check for check in checks if check["status"] == "fail"]
    failed = failed or [check for check in checks if check["status"] == "unknown" and check["subject"] == "pi"]
    blamed = {check["subject"]: check["message"] for check in reversed(failed) if check["subject"] in names}
    lines = [f"{name}: {message}" for name, message in blamed.items() if name != "pi"]
    lines = lines or [f"{check['subject']}: {check['message']}" for check in failed]
    text = " ".join(check["message"] for check in failed)
    involved = {name for check in failed for name in check.get("involved", ())}
    named = {name for name in names if name in involved or f"/opt/{name}/" in text} - {"pi"}  # pi's errors name files
    return Failure(" ".join(dict.fromkeys(lines)) or error.message, blamed, frozenset(named))
