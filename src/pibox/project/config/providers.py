"""What pibox knows of pi's model providers, and the named groups of hosts."""

import re
import tomllib
from functools import cache
from typing import Any

from pibox.core import resources
from pibox_entry import provider_keys

REGISTRIES = ("cargo", "go", "npm", "pip")  # groups whose hosts come from the user's config of that tool
LOGINS = {"anthropic": "Claude Pro or Max", "openai-codex": "ChatGPT"}  # the providers that `pibox login` keeps


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((resources.TEMPLATES / "providers.toml").read_text("utf-8"))


def key_variables() -> dict[str, list[str]]:
    return dict(provider_keys.VARIABLES)


def sealable() -> dict[str, dict[str, str]]:
    """Returns the providers whose requests pibox knows. Any other is assumed to take its key as a bearer token."""
    return dict(_tables()["sealable"])


def unsealable() -> dict[str, str]:
    return dict(_tables()["unsealable"])


def usual_variable(provider: str) -> str:
    """Returns the variable in which pi looks for this provider's API key, if there is one."""
    return sealable().get(provider, {}).get("key_env") or key_variables().get(provider, [""])[-1]


def group_names() -> list[str]:
    return sorted(f"@{name}" for name in (*_tables()["groups"], *REGISTRIES))


def group(entry: str) -> list[str] | None:
    """Returns the hosts of a group such as "@github" or "@aws:eu-west-1". The groups of REGISTRIES are not here."""
    name, colon, region = entry.removeprefix("@").partition(":")
    if colon and not re.fullmatch(r"[a-z]{2}(-[a-z]{3,12}){1,2}-[0-9]", region):
        return None
    hosts = _tables()["groups"].get(f"{name}:REGION" if colon else name)
    return hosts and [host.replace("REGION", region) for host in hosts]
