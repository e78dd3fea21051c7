"""The time zone of the user's own machine."""

import warnings
from pathlib import Path

import tzlocal

from pibox.core import inputs


def time_zone() -> str | None:
    """Returns a value for TZ, such as Europe/Stockholm, or None if the zone has no name."""
    inputs.watch(Path("/etc/localtime"))
    if (named := (inputs.variable("TZ") or "").removeprefix(":")) and not named.startswith("/"):
        return named
    try:
        with warnings.catch_warnings(action="ignore"):
            return tzlocal.get_localzone_name()
    except (LookupError, OSError, ValueError):  # the system's files contradict each other
        return None
