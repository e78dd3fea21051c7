"""URLs that may hold a login."""

from __future__ import annotations

import re

LOGIN = re.compile(r"(?<=//)[^/\n]*@")


def without_login(text: str) -> str:
    """Removes the user name and the password from each URL in the text."""
    return LOGIN.sub("", text)
