"""What pibox knows of pi's model providers."""

import tomllib
from functools import cache

from pibox import kit


@cache
def key_variables() -> dict[str, list[str]]:
    return dict(tomllib.loads((kit.TEMPLATES / "providers.toml").read_text("utf-8"))["variables"])
