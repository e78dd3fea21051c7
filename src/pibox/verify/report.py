"""What the checks found."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from pibox.core.errors import PiboxError, StepFailed, Unreachable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VerifyReport:
    checks: list[dict[str, str]]
    packages: list[dict[str, Any]]
    tools: list[str] | None  # every tool that pi has, or None if pi did not start
    found: list[dict[str, Any]]  # packages and extensions that are not in the config
    turn_faults: list[dict[str, str]] = field(default_factory=list)  # see Fault in checks/turn_result.py
    costs: dict[str, Any] | None = None  # see checks/costs.py. None unless a turn got as far as its second prompt

    def with_turn(self, turn: "VerifyReport") -> "VerifyReport":
        """Adds the checks of a turn, which has called the tools that these checks had to skip."""
        kept = [check for check in self.checks if (check["id"], check["status"]) != ("config.custom", "skip")]
        return replace(self, checks=[*kept, *turn.checks], turn_faults=turn.turn_faults, costs=turn.costs)

    def warn_of_turn(self) -> None:
        faults = [check for check in self.having("warn") if check["id"] == "pi.turn"]
        for check in faults:
            log.warning("%s has a fault in a test turn: %s", check["subject"], check["message"])
        if faults:
            log.warning("That turn had no API key and no network. A hook that needs them may still work in the box.")

    def having(self, status: str) -> list[dict[str, str]]:
        return [check for check in self.checks if check["status"] == status]

    def failures(self) -> list[str]:
        """Returns the reasons not to use an image: the failed checks, or else those that could not be run."""
        subjects: dict[str, list[str]] = {}
        for check in self.having("fail") or self.having("unknown"):
            subjects.setdefault(check["message"], []).append(check["subject"])
        return [f"{', '.join(dict.fromkeys(names))}: {message}" for message, names in subjects.items()]

    def require(self, code: str, heading: str, hint: str) -> None:
        if lines := self.failures():
            raise StepFailed(code, "\n  ".join([heading, *lines]), hint, detail="\n  ".join(lines), checks=self.checks)

    def failure(self) -> PiboxError | None:
        for status, kind, code, words in (
            ("fail", StepFailed, "verify-failed", "Failed"),
            ("unknown", Unreachable, "verify-unknown", "Could not be checked"),
        ):
            if found := self.having(status):
                subjects = ", ".join(dict.fromkeys(check["subject"] for check in found))
                return kind(
                    code, f"{words}: {subjects}.", "Each check above says what it found. Verify changed nothing."
                )
        return None
