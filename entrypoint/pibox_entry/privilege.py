"""What runs as root: name the user, hand over their home, and become them."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress

from .mounts import mount_points
from .places import PRIVATE, Places
from .report import Report

USER = "developer"
HOME = "/home/developer"
DEPTH = 3  # below it (~/.pi/agent/X/...) a start looks at no more than BUDGET entries, however large the volume
BUDGET = 1000
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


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


class Handover:
    """Gives the user what pi needs on the volume. It follows no symlink and enters no mount."""

    def __init__(self, home: str, trees: list[str], uid: int, gid: int, *, dry_run: bool = False) -> None:
        """`trees` are pi's folders. The folders above them, and above each mount, are handed over too."""
        self.home, self.ids, self.dry_run = home, (uid, gid), dry_run
        self.budget = BUDGET
        self.taken: list[str] = []
        self.mounts = {path for path in mount_points() if path.startswith(f"{home}/")}
        self.trees = set(trees)
        self.ways = {path[:end] for path in (*trees, *self.mounts) for end, sign in enumerate(path) if sign == "/"}

    def run(self) -> list[str]:
        """Fixes the owners, and returns the paths that were changed."""
        self._visit(None, self.home, self.home, 0, in_tree=False)
        return self.taken

    def _visit(self, parent: int | None, name: str, path: str, depth: int, *, in_tree: bool) -> None:
        if path in self.mounts:
            return
        in_tree = in_tree or path in self.trees
        with suppress(OSError, RecursionError):  # gone meanwhile, or read-only: converge names what is in its way
            found = os.lstat(name, dir_fd=parent)
            foreign = found.st_uid != self.ids[0] and (self.ids[0] != 0 or not depth)  # root needs no repair
            if stat.S_ISDIR(found.st_mode):
                folder = os.open(name, FOLDER, dir_fd=parent)
                try:
                    for child in self._children(folder, path, depth, foreign) if in_tree else self._onward(path):
                        self._visit(folder, child, f"{path}/{child}", depth + 1, in_tree=in_tree)
                finally:
                    os.close(folder)
            if foreign or (not depth and found.st_gid != self.ids[1]):  # last, so that a killed start comes back here
                if not self.dry_run:
                    os.chown(name, *self.ids, dir_fd=parent, follow_symlinks=False)
                self.taken.append(path)

    def _onward(self, path: str) -> list[str]:
        return [os.path.basename(way) for way in self.ways | self.trees if os.path.dirname(way) == path]

    def _children(self, folder: int, path: str, depth: int, foreign: bool) -> list[str]:
        if foreign or depth < DEPTH or path.endswith("/pibox"):
            return os.listdir(folder)
        with os.scandir(folder) as entries:
            names = [entry.name for _, entry in zip(range(self.budget), entries)]
        self.budget -= len(names)
        return list({*names, *self._onward(path)})
