"""What the checks found."""

from dataclasses import dataclass
from typing import Any

from pibox.core.errors import PiboxError, StepFailed, Unreachable


@dataclass(frozen=True)
class VerifyReport:
    checks: list[dict[str, str]]
    packages: list[dict[str, Any]]
    tools: list[str] | None  # every tool that pi has, or None if pi did not start
    found: list[dict[str, Any]]  # packages and extensions that are not in the config

    def having(self, status: str) -> list[dict[str, str]]:
        return [check for check in self.checks if check["status"] == status]

    def failures(self) -> list[str]:
        """Returns the reasons not to use an image: the failed checks, or else those that could not be run."""
        return [f"{check['subject']}: {check['message']}" for check in self.having("fail") or self.having("unknown")]

    def require(self, code: str, heading: str, hint: str) -> None:
        if lines := self.failures():
            raise StepFailed(code, "\n  ".join([heading, *lines]), hint, checks=self.checks)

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
