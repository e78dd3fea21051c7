"""Which of another pi's settings come along. `init --from`, `setup --from` and `import` all decide by this."""

from __future__ import annotations

from typing import Any

# What pi has shown to its user. It is not worth a word.
PI_STATE = ("$schema", "lastChangelogVersion", "radiusIntroShown", "extensionChangelogVersions")
REASONS = {
    **dict.fromkeys(("deviceId", "trackingId"), "it identifies the other installation"),
    **dict.fromkeys(
        ("shellPath", "npmCommand", "selfUpdateCommand", "externalEditor", "sessionDir", "httpProxy"),
        "it applies only outside the box",
    ),
    "defaultProjectTrust": "pibox never tells pi to trust a project",
}
SWITCHED_OFF = "it is switched off"
NOT_IN_THE_BOX = "the box has no such path"


def portable(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the settings that come along, and the reason for each one that does not."""
    kept = {key: value for key, value in settings.items() if key not in REASONS and key not in PI_STATE}
    return kept, {f"the setting {key}": REASONS[key] for key in settings if key in REASONS}


def is_pattern(item: str) -> bool:
    """Whether an item of a setting such as `skills` chooses among resources, and does not name a place of more."""
    return item.startswith(("!", "+", "-", "builtin:")) or "*" in item
