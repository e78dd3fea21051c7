"""What pibox knows of pi's model providers, and the named groups of hosts."""

import tomllib
from functools import cache
from typing import Any

from pibox.core import resources
from pibox_entry import provider_keys

REGISTRIES = ("npm", "pip")  # groups whose hosts come from the user's npm or pip config


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((resources.TEMPLATES / "providers.toml").read_text("utf-8"))


def key_variables() -> dict[str, list[str]]:
    return dict(provider_keys.VARIABLES)


def sealable() -> dict[str, dict[str, str]]:
    """Returns the providers whose address pibox knows. Any other is assumed to use OpenAI's API."""
    return dict(_tables()["sealable"])


def groups() -> dict[str, list[str]]:
    return dict(_tables()["groups"])
