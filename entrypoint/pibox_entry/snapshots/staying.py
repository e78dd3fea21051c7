"""What of the agent's work in git has to stay, because later commits or a later checkout build on it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import git
from .history import History, Run
from .store import Version

COMMITS_NAMED = 10
CLOCK_SLACK = 60
ON_TOP = "Later work builds on the agent's"


class Staying(NamedTuple):
    advice: str
    paths: dict[str, str]  # the files that stay with it, each with the reason


def branch_of(folder: str, head: Version | None) -> str:
    """Returns the path of the branch that a HEAD names, if it names one."""
    is_branch = head and head.content.startswith("ref: ")
    return f"{git.common_of(folder)}{git.REFS}/{head.content[5:]}" if head and is_branch else ""


class Checkout:
    def __init__(self, history: History, runs: Mapping[str, list[Run]], folder: str, tree: str) -> None:
        self.history, self.runs, self.folder, self.tree = history, runs, folder, tree
        starts = (folder + git.REFS, git.common_of(folder) + git.REFS)
        self._refs = [path for path in history.chains if path.startswith(starts)]

    def staying(self, tip: str, floor: int, where: str) -> Staying | None:
        """`tip` is checked out after the undo. Changes after `floor` are undone. `where` is for `git -C`."""
        own: list[str] = []
        brought_in: list[str] = []
        with git.git_for(self.folder) as program:
            for first, last in self._tool_calls(floor):
                before, after = self._head_at(first), self._head_at(last + 1)
                if not after or not _has(program, tip, after) or _has(program, before, after):
                    continue
                commits = git.commits_between(program, after, [before])
                if (not before or _has(program, after, before)) and self._are_new(program, commits, after, first):
                    own += commits
                else:
                    brought_in += program.run("diff-tree", "-r", "--name-only", "-z", before or after, after).split(
                        "\0"
                    )
            paths = {f"{self.tree}/{name}": name for name in git.paths_of(program, own)}
            mixed = sorted(name for path, name in paths.items() if self._has_other_work(program, path, own[-1], floor))
        left = {f"{self.tree}/{name}": "It came with a merge or a switch that has to stay." for name in brought_in}
        if mixed:  # a revert would delete that too
            advice = f"{ON_TOP} commits, which also have your changes to {mixed[0]}. So they stay, and undo has taken"
            return Staying(
                f"{advice} back the agent's part in the files alone. Commit those files to record that.", left
            )
        if own:
            named = [each[:12] for each in own] if len(own) <= COMMITS_NAMED else [f"{own[-1][:12]}^..{own[0][:12]}"]
            command = shlex.join(["git", *(["-C", where] if where else []), "revert", *named])
            left |= dict.fromkeys(paths, "It is part of a commit that has to be reverted.")
            return Staying(f"{ON_TOP} commits. To take those back, run: {command}", left)
        return Staying(f"{ON_TOP} merge, or its switch to another branch.", left) if left else None

    def _tool_calls(self, floor: int) -> list[tuple[int, int]]:
        """Returns the first and the last number of the refs that each has changed, the newest first."""
        numbers: dict[object, list[int]] = {}
        for run in (run for path in self._refs for run in self.runs.get(path, ()) if run.is_chosen):
            for change in run.changes:
                numbers.setdefault((change.step, change.mark), []).append(change.number)
        return sorted(((min(each), max(each)) for each in numbers.values() if min(each) < floor), reverse=True)

    def _head_at(self, number: int) -> str:
        head = self.history.version_before(f"{self.folder}{git.REFS}/HEAD", number)
        if branch := branch_of(self.folder, head):
            head = self.history.version_before(branch, number)
        return head.content if head else ""

    def _are_new(self, program: git.Git, commits: Sequence[str], tip: str, number: int) -> bool:
        """Whether the agent has made them, and has not merged or pulled them."""
        listing = git.common_of(self.folder) + git.REFS
        paths = {*self._refs, *(f"{listing}/{name}" for name in self.history.area.listing(listing))}
        earlier = (self.history.version_before(path, number) for path in paths)
        known = "".join(f"^{each.content}\n" for each in earlier if each and each.content.isalnum())
        since = f"--max-age={int(self.history.selection.checkpoint.time) - CLOCK_SLACK}"
        return {*commits} <= {*program.run("rev-list", since, "--ignore-missing", tip, "--stdin", given=known).split()}

    def _has_other_work(self, program: git.Git, path: str, oldest: str, floor: int) -> bool:
        """Whether the agent has committed an edit of the user's along with its own, as `git commit -a` does."""
        runs = self.runs.get(path, [])
        chosen = [run for run in runs if run.is_chosen]
        last_commit = max(last for _, last in self._tool_calls(floor))
        if not chosen or any(chosen[0].number < run.number < last_commit and not run.is_chosen for run in runs):
            return True
        old, committed = (
            chosen[0].old,
            program.attempt("cat-file", "blob", f"{oldest}^:{os.path.relpath(path, self.tree)}"),
        )
        if not (old and old.is_file) or committed.returncode:
            return bool(old and old.is_file)
        return old.is_unsaved or self.history.area.store.content(old) != committed.stdout


def _has(program: git.Git, tip: str, commit: str) -> bool:
    return bool(tip) and not program.attempt("merge-base", "--is-ancestor", commit, tip).returncode
