"""Ages such as 30d, and times as pi and npm write them."""

import re
from datetime import UTC, datetime, timedelta

UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def ago(age: str) -> datetime | None:
    """Returns the time that long ago, or None if the text is not an age."""
    found = re.fullmatch(r"(\d+)([mhdw])", age)
    return datetime.now(UTC) - timedelta(**{UNITS[found[2]]: int(found[1])}) if found else None


def as_text(time: datetime) -> str:
    """Times in this format can be compared as text."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
