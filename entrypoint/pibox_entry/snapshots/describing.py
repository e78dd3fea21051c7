"""Puts a plan into the form in which the host and pi show it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from . import git, runs_later
from .history import kind_of
from .planning import Plan
from .scope import WORKSPACE, Scope
from .store import GIT_HISTORY, GIT_INDEX, GIT_REF, Action, Area, Version, same

PACKAGE_LIMIT = 2**20


def _role(action: Action) -> str:
    return next((each.role for each in (action.now, action.wanted) if each), "")


def _is_only_a_folder(action: Action) -> bool:
    return all(each.is_folder for each in (action.now, action.wanted) if each)


class Describer:
    def __init__(self, scope: Scope, area: Area) -> None:
        self.scope, self.area = scope, area

    def describe(self, plan: Plan, *, with_left: bool = False) -> dict[str, Any]:
        """`with_left` also lists the changes that an undo would have to leave."""
        actions = self.actions(plan, with_left=with_left)
        of_git = Counter(
            kind_of(each.wanted, each.now) for each in actions if _role(each) not in ("", GIT_REF, GIT_INDEX)
        )
        of_git["modified"] += len({each.path.partition("//")[0] for each in actions if _role(each) == GIT_INDEX})
        return {
            "changes": [self._change(each) for each in self.shown(actions)],
            "branches": [self._branch(each) for each in actions if _role(each) == GIT_REF],
            "git_files": {kind: of_git[kind] for kind in ("added", "removed", "modified")},
            "kept": [self.name_of(each.path) for each in self.shown(plan.kept)],
            "kept_in_git": [self.name_of(each.path) for each in plan.kept if _role(each) == GIT_REF],
            "replaced": [*map(self.name_of, plan.replaced)],
            "left_out": [*map(self.name_of, plan.left_out)],
            "not_undone": self.reasons(plan.not_undone),
        }

    @staticmethod
    def actions(plan: Plan, *, with_left: bool) -> list[Action]:
        actions = [
            each for each in (*plan.actions, *(plan.left if with_left else ())) if not same(each.now, each.wanted)
        ]
        return sorted(actions, key=lambda each: each.path.split("/"))

    def reasons(self, reasons: dict[str, str]) -> list[dict[str, str]]:
        """Branches come first, because what is said about them explains the rest."""
        ordered = sorted(reasons, key=lambda path: ("//" not in path, path))
        return [{"path": self.name_of(path), "reason": reasons[path]} for path in ordered]

    def shown(self, actions: Sequence[Action]) -> list[Action]:
        """Leaves out git's own data, and each folder that only came or went with what is in it."""
        parents = {os.path.dirname(each.path) for each in actions}
        return [
            each
            for each in actions
            if not (each.path in parents and _is_only_a_folder(each) and not (each.now and each.wanted))
            and not (_role(each) and not self._why(each))
        ]

    def name_of(self, path: str) -> str:
        folder, is_ref, ref = path.partition(f"{git.REFS}/")
        if not is_ref:
            return self.scope.name_of(path, self.area.part)
        name = ref.removeprefix("refs/heads/").replace("refs/tags/", "tag ")
        name = f"stash {ref[len(git.STASH) :][:8]}" if ref.startswith(git.STASH) else name
        tree = git.tree_of(folder) or folder
        is_own = tree == self.scope.folder or (folder == self.scope.git_folder and ref != "HEAD")
        return name if is_own else f"{name} in {self.scope.name_of(tree, self.area.part)}"

    def _change(self, action: Action) -> dict[str, Any]:
        return {
            "path": self.name_of(action.path) + ("/" if _is_only_a_folder(action) else ""),
            "change": kind_of(action.wanted, action.now),
            "by": action.by,
            "runs_later": self._why(action) or self._why_scripts(action),
        }

    def _branch(self, action: Action) -> dict[str, Any]:
        def target(version: Version | None) -> str | None:
            if version and f"{git.REFS}/{git.STASH}" in action.path:
                return os.path.basename(action.path)
            return version.content.removeprefix("ref: refs/heads/") if version else None

        name = self.name_of(action.path)
        return {"name": name, "before": target(action.wanted), "after": target(action.now), "by": action.by}

    def _why(self, action: Action) -> str | None:
        """What has been removed runs no more."""
        if self.area.part != WORKSPACE or not (action.now and action.now.mode) or action.now.is_folder:
            return None
        if action.now.role == GIT_HISTORY:
            return None
        git_folder = self.scope.git_folder
        if git_folder and action.path.startswith(f"{git_folder}/"):
            return runs_later.why_it_runs(".git" + action.path[len(git_folder) :])
        return runs_later.why_it_runs(self.name_of(action.path))

    def _why_scripts(self, action: Action) -> str | None:
        if not (action.now and action.path.endswith(f"/{runs_later.PACKAGE}")) or action.now.is_folder:
            return None
        if action.now.is_link:
            return "npm runs the scripts of the file that it leads to"
        return runs_later.why_scripts_run(self._content(action.wanted), self._content(action.now))

    def _content(self, version: Version | None) -> bytes:
        if not (version and version.is_file):
            return b""
        with suppress(OSError):
            if version.size <= PACKAGE_LIMIT:
                return self.area.store.content(version)
        return os.fsencode(version.content)  # which is no JSON, and so counts as its own scripts
