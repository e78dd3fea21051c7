"""`diff` and `undo`. The host sends one line of JSON to stdin, and reads one from stdout.

The request has the `scope`, the `store`, the `old_store` of format 1, a `command`, and that command's `arguments`.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from ..protocol import EntryError
from ..report import describe
from . import files, git, history
from .authors import Author, Window
from .checkpoint import AT_THE_START, BETWEEN_TOOLS, TOO_FULL, Taken, area_of, checkpoint, save_now
from .describing import Describer
from .history import History, Refusal, Selection
from .planning import Plan, plan_of, plan_to_restore
from .restic_snapshots import ResticSnapshots
from .scan import LeftOut
from .scope import WORKSPACE, Scope, is_under
from .store import Action, Area, Step, Store, StoredPlan, is_time_to_expire
from .undoing import Writer

Answer = dict[str, Any]
UNLOCKING_ROUNDS = 20
NO_WAY_BACK = "It is too large to be saved first, and no checkpoint has it."


class Request(NamedTuple):
    snapshot: str | None = None  # the first letters of an id
    part: str = WORKSPACE
    only: Sequence[str] = ()
    everything: bool = False
    marks: Sequence[int] = ()  # from pi, in place of an id


class Commands:
    """Call each with the store locked."""

    def __init__(self, scope: Scope, store: Store, old_store: str = "") -> None:
        if not (scope.git_folder or scope.volume):  # in a native install, nothing has to be mounted beforehand
            scope = scope._replace(git_folder=git.folder_of(scope.folder))
        self.scope, self.store, self.old = scope, store, ResticSnapshots(old_store or store.folder)

    def expire(self) -> None:
        with suppress(OSError, EntryError, sqlite3.Error):  # on a full disk, the command itself matters more
            if is_time_to_expire(self.store.folder):
                self.store.expire(time.time())
                stores = os.path.dirname(self.store.folder)  # a native pi does not know which old store is its own
                for name in os.listdir(stores):
                    ResticSnapshots(f"{stores}/{name}").expire(time.time())

    def list(self) -> Answer:
        listed = history.listed(area_of(self.store, self.scope, WORKSPACE), self.store.steps(self.scope.folder))
        for record in self.old.records(self.scope.folder):
            listed.append(
                {**history.described(self.old.step_of(record)), "changed": record.get("changed"), "prompts": []}
            )
        return {"snapshots": listed}

    def diff(self, with_patch: bool, **fields: Any) -> Answer:
        from .patch import patch_of

        request = Request(**fields)
        area, plan, answer = self._plan(request)
        describer = Describer(self.scope, area)
        answer |= describer.describe(plan, with_left=True)
        if with_patch:
            shown = describer.shown(describer.actions(plan, with_left=True))
            answer["patch"], answer["no_patch"] = patch_of(self.store, {describer.name_of(a.path): a for a in shown})
        return answer

    def plan(self, **fields: Any) -> Answer:
        self._require_idle()
        area, plan, answer = self._plan(Request(**fields))
        return answer | Describer(self.scope, area).describe(plan)

    def undo(self, attempt: str = "", **fields: Any) -> Answer:
        """Nothing is changed until the plan is stored, with each file that it touches."""
        self._require_idle()
        request = Request(**fields)
        self._finish(request.part)
        area, plan, answer = self._plan(request, unlock=True)
        plan, lost = self._with_a_way_back(area, plan, is_everything=request.everything)
        describer, saved = Describer(self.scope, area), None
        described = describer.describe(plan)  # while the names of the repositories can still be read
        if plan.actions:
            saved = os.urandom(4).hex()
            since = self.store.last_change()
            self.store.add_step(Step(saved, saved, self.scope.folder, "undo", time.time(), since, "", request.part))
            area.store_plan(stored := StoredPlan(saved, attempt, plan.actions))
            self.store.commit(durably=True)
            if failed := self._carry_out(area, stored):
                done = [each for each in plan.actions if not is_under(each.path, failed)]
                described = describer.describe(plan._replace(actions=done, not_undone=plan.not_undone | failed))
        return answer | described | {"saved": saved, "lost": [describer.name_of(path) for path in lost]}

    def finish(self, part: str, attempt: str = "") -> Answer:
        """Finishes an undo that was killed after it had stored its plan. If none had, the answer is empty."""
        if begun := self.old.forget_killed_undo():
            reason = f"An older pibox was killed while it restored the snapshot {begun['snapshot']}."
            return {"saved": begun["saved"], "not_undone": [{"path": self.scope.folder, "reason": reason}]}
        area = area_of(self.store, self.scope, part)
        if not ((stored := area.stored_plan()) and (stored.attempt == attempt or not stored.is_done)):
            return {}
        return {"saved": stored.step, "not_undone": Describer(self.scope, area).reasons(self._finish(part))}

    def _finish(self, part: str) -> dict[str, str]:
        if not area_of(self.store, self.scope, part).has_unfinished_plan():
            return {}
        self._checkpoint(part)
        area = area_of(self.store, self.scope, part)
        stored = area.stored_plan()
        return self._carry_out(area, stored) if stored else {}

    def _carry_out(self, area: Area, stored: StoredPlan) -> dict[str, str]:
        failed = Writer(area, stored).run()
        self._checkpoint(area.part)
        area.store_plan(stored._replace(actions=[], is_done=True))
        self.store.commit()
        return failed

    def _require_idle(self) -> None:
        if any(
            each.step and self.store.time_of_death(each.token) is None for each in self.store.live(self.scope.folder)
        ):
            raise Refusal("busy", f"A pi is working on a prompt in {self.scope.folder}.")

    def _checkpoint(self, part: str, windows: Sequence[Window] = ()) -> Taken:
        taken = checkpoint(self.store, self.scope, BETWEEN_TOOLS, windows)[part]
        if isinstance(taken, EntryError):
            raise taken
        return taken

    def _plan(self, request: Request, *, unlock: bool = False) -> tuple[Area, Plan, Answer]:
        steps, part = self.store.steps(self.scope.folder), request.part
        old = [*map(self.old.step_of, self.old.records(self.scope.folder))]
        if not (steps or old):
            raise Refusal("none-yet", f"{self.scope.folder} has no checkpoint yet.")
        if old and not area_of(self.store, self.scope, part).roots:
            checkpoint(self.store, self.scope, AT_THE_START)
        taken = self._checkpoint(part)
        selection = self._select(request, steps, old)
        if unlock and selection.checkpoint not in old:
            taken = self._unlock(taken, part, steps, selection)
        area = area_of(self.store, self.scope, part)
        only = [os.path.normpath(os.path.join(os.path.realpath(self.scope.home), path)) for path in request.only]
        if selection.checkpoint in old:
            known = self.old.versions(self.scope, area, selection.checkpoint.id)
            plan = plan_to_restore(self.scope, area, known, only)
            self._require_known(area, only, known)
        else:
            past = History(self.scope, area, steps, selection)
            plan = plan_of(self.scope, past, only)
            self._require_known(area, only, past.chains)
        unreadable = [self.scope.name_of(path, part) for path in taken.unreadable if not only or is_under(path, only)]
        is_exact = selection.is_everything or selection.checkpoint in old
        return (
            area,
            plan,
            {
                "snapshot": history.described(selection.checkpoint),
                "all": is_exact,
                "part": part,
                "unreadable": unreadable,
            },
        )

    def _select(self, request: Request, steps: Sequence[Step], old: Sequence[Step]) -> Selection:
        area = area_of(self.store, self.scope, request.part)
        if request.marks:
            prompts = area.steps_with(request.marks)
            first = next((each for each in reversed(steps) if each.id in prompts), steps[0])
            return Selection(first, marks=frozenset(request.marks))
        if request.snapshot:
            found = [each for each in (*steps, *old) if each.id.startswith(request.snapshot)]
            if len(found) != 1:
                problem = "Several checkpoints start with" if found else "There is no checkpoint"
                raise Refusal("no-snapshot", f"{problem} {request.snapshot}.")
            step = found[0]
        elif any(each.reason == "pi" for each in steps):
            step = history.choose(area, steps, is_everything=request.everything)
        elif not (step := next((each for each in old if each.reason == "pi"), None)):  # type: ignore[assignment]
            raise Refusal("no-snapshot", "No pi has worked here since the oldest checkpoint.")
        history.require_part(step, request.part)
        return history.selection_of(step, steps, is_everything=request.everything)

    def _unlock(self, taken: Taken, part: str, steps: Sequence[Step], selection: Selection) -> Taken:
        """Makes readable what the chosen changes have made unreadable. What is then found in it is theirs too."""
        for _ in range(UNLOCKING_ROUNDS if taken.unreadable else 0):
            chains, windows = History(self.scope, area_of(self.store, self.scope, part), steps, selection).chains, []
            for path in taken.unreadable:
                last = chains[path][-1] if path in chains else None
                if last and last.new and selection.has(last):
                    with suppress(OSError):
                        files.change_mode(path, last.new.mode | (0o700 if last.new.is_folder else 0o400))
                        windows.append(Window(Author(last.step, last.mark), 0, only=[path]))
            if not windows:
                break
            taken = self._checkpoint(part, windows)
        return taken

    def _require_known(self, area: Area, only: Sequence[str], changed: Container[str]) -> None:
        left_out = LeftOut(self.scope.leave_out())
        for path in only:
            above = path
            while above and not area.entry(above):
                above = above.rpartition("/")[0]
            if left_out.covers(path) or (above and not area.version(above)):
                raise Refusal("left-out", f"Checkpoints leave out {path}.")
            if above != path and path not in changed:
                raise Refusal("no-path", f"{path} is in no checkpoint, and is not there now.")

    def _with_a_way_back(self, area: Area, plan: Plan, *, is_everything: bool) -> tuple[Plan, Sequence[str]]:
        """Saves the large files that the plan touches. One of the agent's that cannot be saved goes all the same."""
        actions, lost, left = [], [], {}
        for action in plan.actions:
            saved = save_now(area, action.path) if action.now and action.now.is_unsaved else action.now
            if action.now and not saved and action.by != "agent":
                left[action.path] = NO_WAY_BACK
                continue
            lost += [action.path] if action.now and not saved else []
            actions.append(action._replace(now=saved or action.now))
        # A folder that forbids writing is opened for a moment. After a kill, this closes it again.
        planned = {each.path for each in actions}
        for path in {os.path.dirname(path) for path in planned if "//" not in path} - planned:
            if (folder := area.version(path)) and folder.is_folder and not folder.mode & 0o200:
                actions.append(Action(path, folder, folder))
        actions.sort(key=lambda each: each.path.split("/"))
        return plan._replace(actions=actions, not_undone=plan.not_undone | left), lost


@contextmanager
def with_coded_errors() -> Iterator[None]:
    try:
        yield
    except EntryError as error:
        raise EntryError(str(error), error.code or "snapshot") from None
    except OSError as error:
        raise EntryError(describe(error, error.filename or "the checkpoints"), "snapshot") from None
    except sqlite3.Error as error:
        message = TOO_FULL if "full" in str(error) else f"The store of checkpoints failed: {error}."
        raise EntryError(message, "snapshot") from None


def ask(scope: list[Any], store: str, old_store: str, command: str, arguments: dict[str, Any]) -> Answer:
    with with_coded_errors(), closing(Store(store)) as opened, opened.locked():
        commands = Commands(Scope(*scope), opened, old_store)
        commands.expire()
        return dict(getattr(commands, command)(**arguments))


COMMANDS = {"ask": ask}
