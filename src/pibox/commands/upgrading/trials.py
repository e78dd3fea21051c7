"""Builds a candidate for an upgrade, and tries it on a copy of the user's set-up."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from pibox.commands.own_setup import turn_with
from pibox.commands.upgrading.pending import PendingUpgrade
from pibox.commands.upgrading.search import Failure
from pibox.core.errors import StepFailed
from pibox.project.lock.file import Lock
from pibox.project.lock.pinning import Pinning
from pibox.project.lock.update import outdated
from pibox.targets.protocol import Build, MachineTarget
from pibox.verify.probe import TurnPlan
from pibox.verify.report import VerifyReport
from pibox.verify.turn import tool_checks

log = logging.getLogger(__name__)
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
