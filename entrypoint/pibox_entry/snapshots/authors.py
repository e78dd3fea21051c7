"""Decides whose a change is. It is the agent's if one of its tools was running."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from . import files, git
from .scan import SECOND
from .scope import Scope, is_under
from .store import Action, Area, Version, same

SLACK = 1.5  # seconds between two signs of life, and between the clocks of a host and of its virtual machine


class Author(NamedTuple):
    step: str | None = None
    mark: int | None = None
    undoes: Sequence[int] = ()


class Window(NamedTuple):
    """A time in which tools ran, since the last checkpoint."""

    author: Author
    began: float
    ended: float | None = None
    has_died: bool = False  # so that this checkpoint may be long after its end
    only: Sequence[str] = ()  # the paths that it is limited to


class Authors:
    def __init__(self, scope: Scope, area: Area, windows: Sequence[Window], git_folders: Sequence[str]) -> None:
        self._windows = sorted(windows, key=lambda each: -each.began)  # of two tools, the older one is often waiting
        self._elsewhere = Elsewhere(scope, git_folders)
        plan = area.stored_plan() if area.has_unfinished_plan() else None
        self._undo = plan and plan.step
        self._planned = {action.path: action for action in plan.actions} if plan else {}

    @property
    def has_agent(self) -> bool:
        return bool(self._windows)

    def has_opened(self, path: str) -> bool:
        """Whether an undo has just made this folder readable, because the agent had locked it."""
        return any(path in window.only for window in self._windows)

    def is_planned(self, path: str) -> bool:
        """Whether an undo is about to change the path, or has just done so."""
        return path in self._planned

    def of(self, path: str, old: Version | None, new: Version | None, changed: int) -> Author:
        """`changed` is the path's ctime. For one that is gone, it is that of the folder."""
        action = self._planned.get(path)
        if action and _is_its_work(action, new):
            return Author(self._undo, None, action.undoes)
        for window in self._windows:
            if window.ended and (new or window.has_died) and window.ended + SLACK < changed / SECOND <= time.time():
                continue
            if window.only and not is_under(path, window.only):
                continue
            is_gits = any(each and each.role for each in (old, new))
            return Author() if is_gits and self._elsewhere.owns(path, old, new) else window.author
        return Author()


def _is_its_work(action: Action, new: Version | None) -> bool:
    now, wanted = action.now, action.wanted
    if not new:  # a file that is to become a folder is first removed
        return not wanted or bool(now and now.is_folder != wanted.is_folder)
    if new.is_folder:  # it is open for writing until the end
        return any(each and each.is_folder for each in (now, wanted))
    return same(new, wanted) or bool(wanted and new.is_unsaved and (new.mode, new.size) == (wanted.mode, wanted.size))


class Elsewhere:
    """Recognizes what runs, and worktrees outside the workspace, have written to a git folder that they share."""

    def __init__(self, scope: Scope, git_folders: Sequence[str]) -> None:
        self._scope, self._git_folders = scope, git_folders

    @cached_property
    def _heads(self) -> dict[str, str]:
        """Has the HEAD of each such worktree. One that has lost its HEAD was destroyed from here."""
        trees = {folder: git.tree_of(folder) for folder in self._git_folders if os.path.exists(f"{folder}/HEAD")}
        outside = (folder for folder, tree in trees.items() if tree and not is_under(tree, [self._scope.folder]))
        return {folder: git.read_refs(folder).get("HEAD", "") for folder in outside}

    def owns(self, path: str, old: Version | None, new: Version | None) -> bool:
        folder, _, branch = path.partition(f"{git.REFS}/")
        if branch.startswith(("refs/heads/pibox/", "refs/pibox/")) and not old:
            return True
        if new and branch.startswith("refs/heads/"):
            users = (each for each, head in self._heads.items() if head == f"ref: {branch}")
            if any(git.common_of(each) == folder and self._has_made(each, new.content) for each in users):
                return True
        folder = max((each for each in self._git_folders if is_under(path, [each])), key=len, default="")
        if folder not in self._heads:
            return False
        return folder != self._scope.git_folder or bool(git.OF_ONE_WORKTREE.fullmatch(path[len(folder) + 1 :]))

    @staticmethod
    def _has_made(folder: str, commit: str) -> bool:
        """A worktree's log of HEAD has the commits that were made there."""
        return re.findall(r"(?m)^\w+ (\w+) ", files.text_of(f"{folder}/logs/HEAD"))[-1:] in ([], [commit])
