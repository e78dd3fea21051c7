"""The other names under which the content of a hidden file can be found."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice

SPELLING_LIMIT = 256  # each is a mount
# What editors call their swap files and backups, and the file that they write before they rename it.
COPIES = (
    *("{}~", "#{}#", "{}.sw[a-p]", ".{}.sw[a-p]", ".{}.kate-swp", "{}.save", "{}.bak"),
    *("{}.tmp", "{}.tmp[-.0-9]*", "{}.vsctmp", "{}___jb_*", "{}.sb-*"),
)
# The characters outside ASCII that Unicode's case folding turns into these letters.
FOLDED = {"s": "\u017f", "k": "\u212a", "ss": "\xdf\u1e9e", "st": "\ufb05\ufb06"}
FOLDED |= {"ff": "\ufb00", "fi": "\ufb01", "fl": "\ufb02", "ffi": "\ufb03", "ffl": "\ufb04"}


def copies_of(name: str) -> list[str]:
    """Returns patterns that both fnmatch and a gitignore understand."""
    return [each.format(re.sub(r"[\[ ]", r"[\g<0>]", name)) for each in COPIES]


def spellings_of(name: str) -> list[str] | None:
    """Returns each name that is this one to a disk which ignores case. Returns None if there are too many to hide."""
    found = list(islice(_spellings(name.lower()), SPELLING_LIMIT + 1))
    return found if name.isascii() and len(found) <= SPELLING_LIMIT else None


def _spellings(name: str) -> Iterator[str]:
    if not name:
        yield ""
        return
    starts = [(each, 1) for each in dict.fromkeys((name[0], name[0].upper()))]
    starts += [
        (each, len(letters)) for letters, others in FOLDED.items() if name.startswith(letters) for each in others
    ]
    for start, length in starts:
        yield from (start + rest for rest in _spellings(name[length:]))


def ignores_case(folder: int, name: str) -> bool:
    """Whether the open folder finds the file under a spelling that it does not list."""
    other = name.swapcase()
    return (
        other != name
        and os.access(other, os.F_OK, dir_fd=folder, effective_ids=True)
        and not {name, other} <= {*os.listdir(folder)}
    )
