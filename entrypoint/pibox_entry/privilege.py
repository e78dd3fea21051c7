"""What runs as root: name the user, hand over their home, and become them."""

from __future__ import annotations

import os
import sys

from .actions import Report
from .ownership import Handover
from .places import PRIVATE, Places

USER = "developer"
HOME = "/home/developer"


def become_user() -> Report:
    os.environ["HOME"] = HOME
    if os.getuid():
        return Report.empty()
    uid, gid = wanted_ids()
    _name_user(uid, gid)
    report = hand_over(uid, gid)
    for volume in os.scandir(PRIVATE) if os.path.isdir(PRIVATE) else ():
        if not os.statvfs(volume.path).f_flag & os.ST_RDONLY:  # as it is in a throwaway copy of the box
            os.chown(volume.path, uid, gid, follow_symlinks=False)
    os.setgroups([gid, *(group for group in os.getgroups() if group not in (0, gid))])
    os.setgid(gid)
    os.setuid(uid)
    return report


def wanted_ids() -> tuple[int, int]:
    home = os.lstat(HOME)
    return _id_from("PIBOX_UID", home.st_uid or 1000), _id_from("PIBOX_GID", home.st_gid or 1000)


def hand_over(uid: int, gid: int, *, dry_run: bool = False) -> Report:
    report, before = Report.empty(), os.lstat(HOME).st_uid
    if uid and before not in (0, uid) and os.path.lexists(f"{HOME}/.pi"):
        report.notes.append(
            f"This volume belonged to uid {before}, and only pi's own files now belong to uid {uid}. To change "
            "the owner of everything, make a backup and restore it with --replace."
        )
    trees = [
        f"{HOME}/.pi",
        f"{HOME}/.agent",
        f"{HOME}/.agents",
        f"{HOME}/.ssh",
        f"{HOME}/.ssh-local",
        Places.of_this_user().agent,
    ]
    if taken := [path for path in Handover(HOME, trees, uid, gid, dry_run=dry_run).run() if path != HOME]:
        report.changes.append(
            f"make the box's user the owner of {taken[-1]}" + (f" and {len(taken) - 1} more" if taken[1:] else "")
        )
    return report


def _id_from(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isascii() and text.isdigit() and int(text) < 2**32 - 1):
        sys.stderr.write(f"pibox: {variable} must be a number, not {text!r}. The volume is untouched.\n")
        sys.exit(2)
    return int(text)


def _name_user(uid: int, gid: int) -> None:
    # The first line with an id names it, so the user goes before `node` or `root`, and a group after its namesakes.
    _rewrite("/etc/passwd", first=f"{USER}:x:{uid}:{gid}::{HOME}:/bin/bash\n")
    _rewrite("/etc/group", last=f"{USER}:x:{gid}:\n")


def _rewrite(path: str, first: str = "", last: str = "") -> None:
    with open(path, encoding="latin-1") as file:
        others = "".join(line for line in file if not line.startswith(f"{USER}:"))
    with open(f"{path}+", "w", encoding="latin-1") as file:
        file.write(first + others + last)
    os.replace(f"{path}+", path)
