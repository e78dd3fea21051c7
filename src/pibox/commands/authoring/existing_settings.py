"""The settings of another pi, as defaults for a config."""

import math
import re
from typing import Any

from pibox.project.config.merge import EARLIER
from pibox.project.config.secrets import holds_key, looks_secret
from pibox_entry.identity import PATH_SETTINGS
from pibox_entry.plan_settings import leaves, with_value
from pibox_entry.transfer.portable import is_pattern, portable

RESOURCES = ("skills", "prompts", "themes")


def config_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns the [settings] table, and a note for each value that it cannot have."""
    settings, reasons = portable(settings)
    settings.pop("packages", None)
    for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
        settings[key] = [item for item in texts_in(settings, key) if _applies_in_a_box(key, item)] or {}
    kept: dict[str, Any] = {}
    for path, value in leaves(settings):
        if reason := _reason_to_leave_out(path, value):
            reasons[f"the setting {'.'.join(path)}"] = reason
        elif value != {}:
            kept = with_value(kept, path, value)
    return kept, [f"Left out {what}: {why}." for what, why in reasons.items()]


def resource_paths(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns each further place of skills, prompts or themes, with the setting that names it."""
    return [(key, item) for key in RESOURCES for item in texts_in(settings, key) if not is_pattern(item)]


def texts_in(settings: dict[str, Any], key: str) -> list[str]:
    items = settings.get(key)
    return [item for item in items if isinstance(item, str) and item.strip()] if isinstance(items, list) else []


def _applies_in_a_box(key: str, item: str) -> bool:
    """Extensions become packages, so only the items for pi's own ones are still needed."""
    return "builtin:" in item or (key in RESOURCES and is_pattern(item) and not re.match(r"[!+-]?(/|~|\.\.)", item))


def _reason_to_leave_out(path: tuple[str, ...], value: Any) -> str | None:
    if value is None or value in (math.inf, -math.inf):
        return "TOML has no null" if value is None else "the number is too large"
    if looks_secret(path[-1], value) or (isinstance(value, str) and holds_key(value.encode(errors="replace"))):
        return "it looks like a secret, and [settings] is stored in the image"
    if isinstance(value, list) and EARLIER in value:
        return f'in a config, "{EARLIER}" in an array stands for the earlier layers'
    items = (
        leaves(value) if isinstance(value, dict) else (((), item) for item in value) if isinstance(value, list) else ()
    )
    return next(filter(None, (_reason_to_leave_out((*path, *keys), item) for keys, item in items)), None)
