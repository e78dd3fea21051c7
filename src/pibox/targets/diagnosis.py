"""The findings of `doctor`, each with its remedy."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pibox.core.errors import PiboxError
from pibox_entry import urls

DISK_FULL, DISK_LOW = 2**29, 2 * 2**30


class Finding(NamedTuple):
    id: str
    status: str  # pass, warn, fail or skip
    message: str
    remedy: str = ""


def examined(subject: str, examine: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Runs one examination. An error becomes a failed row, so that the other examinations still run."""
    rows: list[Finding] = []
    try:
        rows.extend(examine())
    except PiboxError as error:
        rows.append(Finding(subject, "fail", error.message, error.hint or "Fix this, and run doctor again."))
    except OSError as error:
        rows.append(Finding(subject, "fail", f"{error.filename}: {error.strerror}.", "Make it readable."))
    return [row._replace(message=_safe(row.message), remedy=_safe(row.remedy)) for row in rows]


def not_examined(subject: str) -> list[Finding]:
    return [Finding(subject, "skip", "Not checked.", "Fix the failure above first.")]


def disk_space(free: int, advice: str = "") -> Finding:
    if free < 0:
        return Finding("disk", "skip", "df does not say how much space is free.")
    message = f"{free / 2**30:.1f} GiB free"
    if free >= DISK_LOW:
        return Finding("disk", "pass", message)
    remedy = f"Free some space. A first setup takes up to 2 GiB.{advice}"
    return Finding("disk", "fail" if free < DISK_FULL else "warn", message, remedy)


def _safe(text: str) -> str:
    """Removes the user's home directory and any login in a URL, so that the output is safe to share."""
    text = urls.LOGIN.sub("***@", text)
    return re.sub(rf"(?<![\w/]){re.escape(str(Path.home()))}(?![\w.-])", "~", text).strip()
