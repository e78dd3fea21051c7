"""Gives the user what pi needs on the volume. It runs as root, so it follows no symlink and enters no mount."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from .mounts import mount_points

DEPTH = 3  # below it (~/.pi/agent/X/...) a start looks at no more than BUDGET entries, however large the volume
BUDGET = 1000
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Handover:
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
