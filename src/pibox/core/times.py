"""Durations such as 90s or 1h30m, and times as pi and npm write them."""

import re
from datetime import UTC, date, datetime, timedelta

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
DURATION = r"(?:\d{1,9}(?:\.\d{1,9})?[smhdw]){1,5}"
EXAMPLES = "90s, 30m, 1h30m, 7d or 2w"


def seconds_in(duration: str) -> float | None:
    """Returns None if the text is not a duration. Every flag and key that takes a duration uses this."""
    if not re.fullmatch(DURATION, duration, re.ASCII):
        return None
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(.)", duration))


def ago(duration: str) -> datetime | None:
    """Returns the time that long ago, or None if the text is not a duration. It is never before 1970."""
    if (seconds := seconds_in(duration)) is None:
        return None
    now = datetime.now(UTC)
    return now - timedelta(seconds=min(seconds, now.timestamp()))


def today() -> str:
    return date.today().isoformat()


def for_ssh(text: str) -> str:
    """ssh has the same units, but takes no fraction."""
    return f"{seconds_in(text):.0f}s" if "." in text else text


def as_text(time: datetime) -> str:
    """Times in this format can be compared as text."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
