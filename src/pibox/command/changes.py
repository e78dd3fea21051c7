"""Puts changes to files and branches into words. The fast path imports this module."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pibox.core.advice import advise

Found = Mapping[str, Any]
KINDS = ("added", "removed", "modified")
HIDDEN = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(text: str) -> str:
    """Shows the characters that a terminal would act on, since someone reviewing a change must see them."""
    return re.sub(HIDDEN, lambda found: ascii(found[0])[1:-1], text)


def path_text(path: str) -> str:
    return visible(path).replace("\n", "\\n")


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or f'{one}s'}"


def by_kind(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts.get(kind))


def totals(found: Found) -> list[str]:
    """Returns a phrase for each kind of change."""
    counts = Counter(found["counts"] if "counts" in found else (each["change"] for each in found["changes"]))
    phrases = []
    if counts:
        phrases.append(f"{counted(counts.total(), 'file')} changed ({by_kind(counts)})")
    if moved := [path_text(each["name"]) for each in found["branches"]]:
        phrases.append(
            f"{', '.join(moved) if len(moved) < 4 else counted(len(moved), 'branch', 'branches')} changed in git"
        )
    if found.get("unreadable"):
        phrases.append(f"{counted(len(found['unreadable']), 'path')} became unreadable")
    return phrases


def some(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if names[shown:] else ""
    return ", ".join(map(path_text, names[:shown])) + more


def summary_line(found: Found) -> str:
    """What pibox says when pi ends."""
    phrases, session = totals(found), found["id"]
    if found["git_files"]["removed"]:
        phrases.append(f"{counted(found['git_files']['removed'], 'file')} removed from git's folder")
    elif not phrases and any(found["git_files"].values()):
        phrases.append("git's own files changed")
    if found["runs_later"]:
        phrases.append(f"{some(found['runs_later'], 1)} may run outside the box")
    commands = [f"`{advise('diff', session)}` or `{advise('undo', session)}`"] if phrases else []
    if found["changed_in_home"]:
        phrases.append(f"{counted(found['changed_in_home'], 'file')} changed in pi's own folder")
        commands.append(f"`{advise('diff', session, '--home')}`")
    line = f"{'; '.join(phrases)}. See {', and '.join(commands)}." if phrases else "The agent changed no file."
    if found["kept"] and not phrases:
        line += f" {some(found['kept'])} changed while none of its tools ran."
    return f"pibox: {line}" + (f" Checkpoints leave out {some(found['left_out'])}." if found["left_out"] else "")
