"""Decides what an undo does to each path. It changes nothing outside the store."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from . import git
from .authors import Elsewhere
from .history import History, Run
from .scope import Scope, is_under
from .staying import Checkout, branch_of
from .store import GIT_HISTORY, GIT_INDEX, GIT_REF, Action, Area, Version, same

MERGE_LIMIT = 16 * 2**20
NO_COPY = "No checkpoint has its earlier content."
NEVER = 2**63


class Plan(NamedTuple):
    actions: list[Action]
    not_undone: dict[str, str]  # the reason, by path
    left: list[Action]  # for each of those paths, the chosen changes as they were made
    kept: list[Action]  # what others have changed since the checkpoint
    replaced: list[str]  # the files whose chosen changes someone else has removed already
    left_out: list[str]  # folders that no checkpoint has, and that are gone or are in the wrong place


class Conflict(Exception):
    """Has the reason."""


def plan_of(scope: Scope, history: History, only: Sequence[str] = ()) -> Plan:
    planner = _Planner(scope, history.area, only)
    if history.selection.is_everything:
        for path, chain in history.chains.items():
            undoes = [each.number for each in history.in_force(path)]
            planner.restore(path, chain[0].old, history.by(path), undoes)
    else:
        _Reversal(planner, history).run()
    return planner.finish()


def plan_to_restore(scope: Scope, area: Area, wanted: Mapping[str, Version | None], only: Sequence[str]) -> Plan:
    """For a snapshot that says what was there, and not who has changed it."""
    planner = _Planner(scope, area, only)
    for path, version in wanted.items():
        planner.restore(path, version, "both", [])
    return planner.finish()


def _role(*versions: Version | None) -> str:
    return next((each.role for each in versions if each), "")


class _Planner:
    """Collects the actions, and makes them fit together."""

    def __init__(self, scope: Scope, area: Area, only: Sequence[str]) -> None:
        self.scope, self.area, self.only = scope, area, {*only}
        self.git_folders = [each.removesuffix(git.REFS) for each in area.signatures() if each.endswith(git.REFS)]
        self.actions: dict[str, Action] = {}
        self.not_undone: dict[str, str] = {}
        self.left: dict[str, Action] = {}
        self.kept: dict[str, Action] = {}
        self.replaced: dict[str, Action] = {}
        self.stranded: list[str] = []
        self._elsewhere = Elsewhere(scope, self.git_folders)

    def is_wanted(self, path: str, version: Version | None) -> bool:
        if not self.only or is_under(path, self.only):
            return True
        is_above = any(each.startswith(f"{path}/") for each in self.only)
        return is_above and bool(version and version.is_folder) and not _is_folder(self.area.version(path))

    def restore(self, path: str, wanted: Version | None, by: str, undoes: Sequence[int]) -> None:
        now = self.area.version(path)
        if same(now, wanted) or not self.is_wanted(path, wanted):
            return
        action = Action(path, now, wanted, by, undoes)
        if not wanted and _role(now) and self._elsewhere.owns(path, None, now):
            self.kept[path] = action
        else:
            self.add(action)

    def add(self, action: Action) -> None:
        self.actions[action.path] = action
        if action.wanted and action.wanted.is_unsaved:
            self.leave(action.path, NO_COPY)

    def leave(self, path: str, reason: str) -> None:
        action = self.actions.pop(path)
        if _role(action.now, action.wanted) != GIT_HISTORY or "/logs/" not in path:  # git works without a log
            self.not_undone[path], self.left[path] = reason, action

    def after(self, path: str) -> Version | None:
        return self.actions[path].wanted if path in self.actions else self.area.version(path)

    def refs_after(self, folder: str) -> dict[str, str]:
        start = f"{folder}{git.REFS}/"
        names = {*self.area.listing(folder + git.REFS), *(p[len(start) :] for p in self.actions if p.startswith(start))}
        return {name: version.content for name in names if (version := self.after(start + name))}

    def head_after(self, folder: str) -> str:
        head = self.after(f"{folder}{git.REFS}/HEAD")
        return git.commit_of_head(head and head.content, self.refs_after(git.common_of(folder)))

    def finish(self) -> Plan:
        self._spare_history()
        for path in sorted((path for path in self.actions if "//" not in path), reverse=True):
            self._require_empty(self.actions[path])
        for path in sorted(path for path, each in self.actions.items() if each.wanted and "//" not in path):
            self._require_parents(path)
        heads: dict[str, str] = {}
        for path, action in self.actions.items():
            if _role(action.now, action.wanted) == GIT_INDEX:
                folder = path.partition("//")[0]
                heads[folder] = heads[folder] if folder in heads else self.head_after(folder)
                self.actions[path] = action._replace(head=heads[folder])
        kept = {path: each for path, each in self.kept.items() if path not in self.actions and path not in self.left}
        actions, left, others = (sorted(each.values(), key=_by_folders) for each in (self.actions, self.left, kept))
        gone = [path for path in self.area.left_out if not self.area.entry(path) and self.is_wanted(path, None)]
        replaced = sorted(self.replaced.keys() - self.left.keys())
        return Plan(
            actions, dict(sorted(self.not_undone.items())), left, others, replaced, sorted(gone + self.stranded)
        )

    def removed_repositories(self) -> list[str]:
        return [each for each in self.git_folders if each in self.actions and not _is_folder(self.after(each))]

    def _spare_history(self) -> None:
        """An object or a log goes only with its whole repository."""
        removed = self.removed_repositories()
        for path, action in [*self.actions.items()]:
            if action.now and action.now.role == GIT_HISTORY and not is_under(path, removed):
                del self.actions[path]

    def _require_empty(self, action: Action) -> None:
        """A folder stays for as long as anything in it does."""
        if not _is_folder(action.now) or _is_folder(action.wanted):
            return
        staying = [name for name in self.area.listing(action.path) if self._stays(f"{action.path}/{name}")]
        if staying and action.wanted:
            self.leave(action.path, f"It has become a folder, and {staying[0]} in it is not the undo's to delete.")
        elif staying:
            del self.actions[action.path]
            inside = (f"{action.path}/{name}" for name in staying if "cache" not in name)
            self.stranded += [path for path in inside if not self.area.version(path)]

    def _stays(self, path: str) -> bool:
        return path not in self.actions or bool(self.actions[path].wanted)

    def _require_parents(self, path: str) -> None:
        missing, parent = [], os.path.dirname(path)
        while is_under(parent, self.area.roots) and not self.after(parent):
            missing.append(parent)
            parent = os.path.dirname(parent)
        if is_under(parent, self.area.roots) and not _is_folder(self.after(parent)):
            self.leave(path, f"{self.scope.name_of(parent, self.area.part)} is no longer a folder.")
            return
        for folder in missing:
            if self.area.version(folder):
                del self.actions[folder]
            else:
                self.actions[folder] = Action(folder, None, Version(0o40755, role=_role(self.actions[path].wanted)))


def _is_folder(version: Version | None) -> bool:
    return bool(version and version.is_folder)


def _by_folders(action: Action) -> list[str]:
    return action.path.split("/")


class _Reversal:
    """Takes back the chosen changes, and nothing else."""

    def __init__(self, planner: _Planner, history: History) -> None:
        self.planner, self.history, self.area = planner, history, history.area
        self.runs = {path: runs for path in history.chains if (runs := history.runs(path))}
        self.roles = {path: _role(runs[0].old, runs[0].new) for path, runs in self.runs.items()}

    def run(self) -> None:
        for path, role in self.roles.items():
            if role != GIT_INDEX:
                self._reverse(path)
        floors = {folder: self._protect_checkout(folder) for folder in self.planner.git_folders}
        for path in (path for path, role in self.roles.items() if role == GIT_INDEX):
            self._reverse(path, floors.get(path.partition("//")[0], 0))
        self._name_what_has_moved()
        self._keep_repositories_in_use()
        self._bring_back_objects()

    def _reverse(self, path: str, floor: int = 0) -> None:
        """`floor` is the number of the last change that has to stay."""
        planner, runs, now = self.planner, self.runs[path], self.area.version(path)
        chosen = [run for run in runs if run.is_chosen and run.number > floor]
        if not planner.is_wanted(path, chosen[0].old if chosen else None):
            return
        action = Action(path, now, runs[0].old, self.history.by(path))
        if len(chosen) < len(runs) and not same(now, runs[0].old):
            planner.kept[path] = action
        if not chosen:
            return
        action = action._replace(undoes=[change.number for run in chosen for change in run.changes])
        try:
            wanted = now
            for run in reversed(chosen):
                wanted = self._without(run, wanted)
        except Conflict as conflict:
            if self.roles[path] not in (GIT_INDEX, GIT_HISTORY):  # what the user has staged since is theirs
                planner.actions[path] = action._replace(now=chosen[-1].new, wanted=chosen[0].old)
                planner.leave(path, str(conflict))
            return
        if not same(now, wanted):
            planner.add(action._replace(wanted=wanted))
        elif not (self.roles[path] or runs[-1].is_chosen or _is_folder(chosen[-1].new or chosen[0].old)):
            planner.replaced[path] = action._replace(now=chosen[-1].new, wanted=chosen[0].old)

    def _without(self, run: Run, version: Version | None) -> Version | None:
        old, new = run.old, run.new
        if same(version, new):
            return old
        if same(version, old) or (old and new and not version and not old.role):  # the user has deleted it
            return version
        if _role(old, new) == GIT_REF:
            raise Conflict(f"It has been moved since. {_where_it_was(old)}")
        if version and version.is_folder and not (old and old.is_folder):
            return version if new and new.is_folder else _conflict()
        if not (version and old and new and version.is_file and old.is_file and new.is_file):
            return _conflict()
        mode = old.mode if version.mode == new.mode else version.mode
        if version.content == new.content or old.content == new.content:
            return (old if version.content == new.content else version)._replace(mode=mode, inode=0)
        sides = (new, version, old)
        if any(each.is_unsaved or each.size > MERGE_LIMIT for each in sides):
            return _conflict()
        content = None
        with suppress(OSError):
            content = git.merged(*map(self.area.store.content, sides))
        if content is None:
            return _conflict()
        return Version(mode, *self.area.store.save(io.BytesIO(content), len(content)), version.role)

    def _protect_checkout(self, folder: str) -> int:
        """Once someone else has committed or switched there, HEAD and its branch stay.

        Returns the number of the last change of the index that has to stay.
        """
        planner, head = self.planner, f"{folder}{git.REFS}/HEAD"
        branch = branch_of(folder, self.area.version(head))
        visited = {branch_of(folder, change.old) for change in self.history.in_force(head)}
        others = [run for path in (head, branch, *visited) for run in self.runs.get(path, []) if not run.is_chosen]
        floor = max((run.changes[-1].number for run in others), default=0)
        due = [path for path in (head, branch) if path in planner.actions]
        is_stuck = head in planner.left or branch in planner.left
        is_stuck |= any(planner.actions[path].undoes[0] < floor for path in due)
        for path in due if is_stuck else ():
            planner.leave(
                path, f"There has been another commit or checkout since. {_where_it_was(planner.after(path))}"
            )
        if floor or is_stuck:
            self._leave_what_stays(folder, branch or head, NEVER if is_stuck else floor)
        return NEVER if is_stuck else floor

    def _leave_what_stays(self, folder: str, checked_out: str, floor: int) -> None:
        planner, tree, staying = self.planner, git.tree_of(folder), None
        if tree and (tip := planner.head_after(folder)) and not planner.only:
            where = "" if tree == planner.scope.folder else planner.scope.name_of(tree)
            with suppress(OSError):
                staying = Checkout(self.history, self.runs, folder, tree).staying(tip, floor, where)
        if staying:
            planner.left.setdefault(checked_out, Action(checked_out, None, None))
            planner.not_undone[checked_out] = staying.advice
            for path in staying.paths.keys() & planner.actions.keys():
                planner.leave(path, staying.paths[path])

    def _name_what_has_moved(self) -> None:
        """Someone has put another file in the place of the agent's. Its change may live on under another name."""
        arrived = {
            runs[0].new.content: path
            for path, runs in self.runs.items()
            if runs[0].new and runs[0].new.size and not (runs[0].is_chosen or runs[0].old or self.roles[path])
        }
        for path, action in self.planner.replaced.items():
            if not self.area.version(path) and action.now and (place := arrived.get(action.now.content)):
                self.planner.actions[path] = action
                self.planner.leave(path, f"It has been moved to {self.planner.scope.name_of(place)} since.")

    def _keep_repositories_in_use(self) -> None:
        """A repository that the agent has made goes as a whole, unless someone else has done more than look at it."""
        planner = self.planner
        for folder in planner.removed_repositories():
            inside = [path for path in self.runs if is_under(path, [folder])]
            used = (path for path in inside if path in planner.kept or path in planner.left)
            if any(self.roles[path] != GIT_HISTORY for path in used):
                for path in inside:
                    for found in (planner.actions, planner.left, planner.not_undone) if path != folder else ():
                        found.pop(path, None)
                planner.leave(folder, "The agent made this repository, and you have worked in it since.")
                continue
            for path in (path for path in inside if self.area.version(path) and path not in planner.actions):
                planner.actions[path] = Action(path, self.area.version(path), None)

    def _bring_back_objects(self) -> None:
        """`git gc` may have deleted what the old refs and the old index need, whoever ran it."""
        planner = self.planner
        moving = (path for path, each in planner.actions.items() if "//" in path and each.wanted)
        stores = {f"{git.common_of(path.partition('//')[0])}/objects" for path in moving}
        for path, chain in self.history.chains.items() if stores else ():
            old = chain[-1].old
            if old and not (chain[-1].new or old.is_unsaved) and path not in planner.actions and is_under(path, stores):
                planner.actions[path] = Action(path, None, old)


def _conflict() -> NoReturn:
    raise Conflict("It has been changed since, and the two changes conflict.")


def _where_it_was(old: Version | None) -> str:
    return f"It was at {old.content.removeprefix('ref: refs/heads/')[:40]}." if old else "The agent made it."
