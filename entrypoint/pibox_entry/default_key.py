"""Without a key for the default model, pi silently takes another provider's. This finds that out before it does."""

from __future__ import annotations

import binascii
import os
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .pi_arguments import uses_default_model
from .provider_keys import ALL_VARIABLES, CLOUD_VARIABLES, LOGIN_ONLY, VARIABLES
from .readers.logins import logins

QUESTION = "Press Enter to start pi anyway, or Ctrl-C to stop. "


class MissingKey(NamedTuple):
    provider: str
    variables: list[str]  # those that pi would look at. The usual one is last
    others: list[str]  # the providers that do have a key

    @property
    def problem(self) -> str:
        instead = f" It will send your prompts to {' or '.join(self.others)} instead." if self.others else ""
        return f"pi has no key for {self.provider}, the provider of your default model.{instead}"

    @property
    def remedy(self) -> str:
        if not self.variables:
            return "Type /login in pi."
        return f"Make sure that {self.variables[-1]} is set in your shell and listed in box.pass_env, or type /login."


class Credentials(NamedTuple):
    found: dict[str, Any]  # the answer of readers/logins.py
    there: Collection[str]  # the variables that pi gets

    @property
    def known(self) -> set[str]:
        """An extension can bring a provider of its own, about which nothing is known here."""
        return {*VARIABLES, *CLOUD_VARIABLES, *LOGIN_ONLY, *self.found["auth.json"], *self.found["models.json"]}

    @property
    def usable(self) -> list[str]:
        return sorted(filter(self._has_key, self.known))

    def variables(self, provider: str) -> list[str]:
        named = [kind[1:] for kind in self._kinds(provider) if kind.startswith("$")]
        return [*CLOUD_VARIABLES.get(provider, []), *VARIABLES.get(provider, []), *named]

    def _kinds(self, provider: str) -> list[str]:
        return [self.found[file][provider] for file in ("auth.json", "models.json") if provider in self.found[file]]

    def _has_key(self, provider: str) -> bool:
        is_stored = any(not kind.startswith("$") for kind in self._kinds(provider))
        return is_stored or any(name in self.there for name in self.variables(provider))


def missing_key(found: dict[str, Any], there: Collection[str]) -> MissingKey | None:
    credentials, default = Credentials(found, there), found["default"]
    if default not in credentials.known or default in credentials.usable:
        return None
    return MissingKey(default, credentials.variables(default), credentials.usable)


def warn_before(command: Sequence[str]) -> None:
    """Runs in a box, with the variables of the command that is about to start pi."""
    if not uses_default_model(command[1:]):
        return
    found = logins(list(ALL_VARIABLES))
    exports = binascii.a2b_base64(os.environ.get("PIBOX_EXPORTS", "")).decode("utf-8", "replace")
    there = {*found["variables"], *re.findall(r"(?m)^export (\w+)=(?!''$)", exports)}
    if (missing := missing_key(found, there)) and missing.others:
        sys.stderr.write(f"warning: {missing.problem} {missing.remedy}\n")
        if os.environ.get("PIBOX_SIZE"):  # there is a terminal, and pi's own screen would cover the warning
            _wait_for_enter()


def _wait_for_enter() -> None:
    sys.stderr.write(QUESTION)
    sys.stderr.flush()
    try:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            terminal.readline()
    except KeyboardInterrupt:  # the shell that would start pi has got the signal too
        sys.exit(130)
