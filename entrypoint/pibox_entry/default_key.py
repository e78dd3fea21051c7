"""Finds out which providers pi has a key for, and whether the one of its default model is among them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from .provider_keys import CLOUD_VARIABLES, LOGIN_ONLY, VARIABLES


class MissingKey(NamedTuple):
    provider: str
    variables: list[str]  # those that pi would look at. The usual one is last
    others: list[str]  # the providers that do have a key

    @property
    def problem(self) -> str:
        instead = f" It will use {' or '.join(self.others)} instead only if you say so." if self.others else ""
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
