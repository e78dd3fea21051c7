"""Finds the API keys that the user has already, in their shell or in their old pi, and that a gateway can add."""

import os
import re
from typing import Any, NamedTuple

from pibox.core.errors import BadInput
from pibox.features.credentials.on_engine.login import require_usable_key
from pibox.project.config import providers
from pibox_entry.readers.logins import kind_of, read, tables
from pibox_entry.transfer.old_pi import OldPi

NOT_ONLY_FOR_MODELS = ("HF_TOKEN",)


class FoundKey(NamedTuple):
    provider: str
    key: str
    url: str
    place: str  # where it is, for the user to read

    def __repr__(self) -> str:
        return f"FoundKey({self.provider})"


def _file(old: OldPi | None, name: str) -> dict[str, Any]:
    return read(f"{old.agent}/{name}", []) if old and old.may_read(f"{old.agent}/{name}") else {}


def _usable(old: OldPi | None, found: list[tuple[str, str, str]]) -> list[FoundKey]:
    """A key is for the address that the old pi has sent it to."""
    models, usable = tables(_file(old, "models.json").get("providers")), []
    for provider, key, place in found:
        own = models.get(provider, {})
        each = FoundKey(provider, key, str(own.get("baseUrl") or ""), place)
        try:
            require_usable_key(provider, key, each.url)
        except BadInput:
            continue
        has_other_addresses = "'baseUrl'" in str(own.get("models"))
        if not has_other_addresses and ("apiKey" not in own or each.url):
            usable.append(each)
    return usable


def in_the_shell(old: OldPi | None) -> list[FoundKey]:
    """Some providers share a variable. The first of them gets it."""
    variables = {providers.usual_variable(name): name for name in reversed(providers.sealable())}
    chosen = sorted(name for name in variables if os.environ.get(name) and name not in NOT_ONLY_FOR_MODELS)
    return _usable(old, [(variables[name], os.environ[name].strip(), name) for name in chosen])


def in_auth_file(old: OldPi | None) -> list[FoundKey]:
    """Leaves out an entry that names a command or a variable, or that brings variables of its own."""
    entries = tables(_file(old, "auth.json")).items()
    keys = {name: str(each.get("key")) for name, each in entries if each.get("type") == "api_key" and "env" not in each}
    literal = {name: key for name, key in keys.items() if kind_of(key) == "key" and not re.fullmatch(r"[A-Z_]+", key)}
    return _usable(old, [(name, key, f"the key for {name} in auth.json") for name, key in literal.items()])


def has_other_keys(old: OldPi) -> bool:
    """Whether moving in gives pi a credential in some other way."""
    stored, models = tables(_file(old, "auth.json")).values(), tables(_file(old, "models.json").get("providers"))
    literal = (each for each in models.values() if each.get("apiKey") and kind_of(each["apiKey"]) == "key")
    return any(each.get("type") == "api_key" for each in stored) or any(literal)
