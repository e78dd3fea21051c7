"""All that runs as root: name the user, hand over their home, and become them.

The volume is the user's to write, so nothing here follows a symlink on it.
"""

from __future__ import annotations

import os
import sys

USER = "developer"
HOME = "/home/developer"


def become_user() -> None:
    if os.getuid() == 0:
        home = os.lstat(HOME)
        uid = _id_from("PIBOX_UID", home.st_uid or 1000)
        gid = _id_from("PIBOX_GID", home.st_gid or 1000)
        _name_user(uid, gid)
        if (home.st_uid, home.st_gid) != (uid, gid):
            os.lchown(HOME, uid, gid)
        os.setgroups([gid, *(group for group in os.getgroups() if group not in (0, gid))])
        os.setgid(gid)
        os.setuid(uid)
    os.environ["HOME"] = HOME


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
