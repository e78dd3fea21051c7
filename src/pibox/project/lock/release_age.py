"""The minimum release age: no npm release that is younger gets into the lock."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import nodesemver

from pibox.core import times
from pibox.core.errors import BadInput
from pibox.project.config.project import Project
from pibox.project.lock.npmrc import age_settings


def cutoff(project: Project) -> str | None:
    """Returns the time by which a release must have been published, in the registry's format."""
    if age := project.config.pi.min_release_age:
        limits = [times.ago(age)]  # which is None for "0"
    else:
        limits = [_from_npm(key, text) for key, text in age_settings(project.workspace).items()]
    earliest = min(filter(None, limits), default=None)
    return times.as_text(earliest) if earliest else None


def _from_npm(key: str, text: str) -> datetime | None:
    if text in ("null", "0"):
        return None
    with suppress(ValueError, OverflowError):
        if key == "min-release-age":
            return datetime.now(UTC) - timedelta(days=float(text))
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    wanted = "a number of days" if key == "min-release-age" else "a date such as 2026-03-01"
    message = f"Your npm config has {key}={text}, which is not {wanted}."
    raise BadInput("npmrc", message, "Correct it, or set pi.min_release_age in pibox.toml.")


def is_older(version: str, than: str) -> bool:
    with suppress(ValueError):
        return bool(nodesemver.lt(version, than, loose=True))
    return False
