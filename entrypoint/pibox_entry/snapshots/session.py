"""Serves one pi, whose extension.mjs says when a prompt or a tool begins and ends. Each line is a JSON object.

The agent can send the same requests. So none of them deletes anything from the store, or names a path.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from ..protocol import EntryError
from . import history
from .authors import Author, Window
from .checkpoint import AT_THE_START, BEFORE_A_PROMPT, BETWEEN_TOOLS, TOO_FULL, Taken, area_of, checkpoint
from .commands import Answer, Commands, with_coded_errors
from .describing import Describer
from .history import History, Refusal
from .planning import Plan, plan_of
from .scope import HOME, WORKSPACE, Scope
from .store import Area, Live, Step, Store

LINE_LIMIT, TEXT_LIMIT = 2**20, 200
HEARTBEAT = 0.5
GUARD_TIME = 0.15  # in which the guard sets a git setting aside
DYING_TIME = 0.7  # in which the tools of a pi that has been interrupted are ended
SUMMARY_WAIT = 60
REQUESTS = ("start", "prompt", "tools", "tools_ended", "settled", "last_prompt", "undone", "plan", "undo", "summary")


def _new_id(given: object = None) -> str:
    return given if isinstance(given, str) and re.fullmatch(r"[0-9a-f]{8}", given) else os.urandom(4).hex()


class Session:
    def __init__(self, scope: Scope, store: Store) -> None:
        self.store, self.commands = store, Commands(scope, store)
        self.scope = self.commands.scope
        self.live = Live(os.urandom(8).hex(), scope.folder, "", None, None, None)
        self._held: BinaryIO | None = None
        self._is_in_tool, self._told = threading.Event(), set[str]()

    def answer(self, line: bytes) -> Answer:
        def work() -> Answer:
            try:
                arguments = dict(json.loads(line))
                name = arguments.pop("do")
                if name not in REQUESTS or not (self._held or name in ("start", "summary")):
                    raise KeyError(name)
                if name == "summary":
                    self._wait_for(arguments["session"])
                with self.store.locked():
                    return dict(getattr(self, name)(**arguments))
            except (KeyError, TypeError, ValueError) as error:
                raise Refusal("usage", f"The keeper could not carry out this request: {error!r}") from None

        return answer_of(work)

    def start(self, session: str | None = None, is_child: bool = False) -> Answer:
        """A pi that the agent has started works for its parent's session, which has its checkpoint already."""
        if not self._held:
            self._held = open(self.store.live_file(self.live.token), "wb")  # noqa: SIM115
            fcntl.flock(self._held, fcntl.LOCK_EX)
            threading.Thread(target=self._show_signs_of_life, daemon=True).start()
        self._become(session=_new_id(session))
        if is_child:
            return {"session": self.live.session, "warnings": []}
        parts = checkpoint(self.store, self.scope, AT_THE_START)
        failure = _failure(parts[WORKSPACE])
        covered = " ".join(part for part, taken in parts.items() if not _failure(taken))
        self._add_step(self.live.session, "pi", "", covered)
        self.store.commit()
        if failure:
            raise EntryError(failure)
        return {"session": self.live.session, "warnings": self._warnings(parts)}

    def prompt(self, text: str, parent: str | None = None) -> Answer:
        if parent:
            self._become(step=_new_id(parent))
            return {"prompt": self.live.step, "warnings": []}
        self._become(step=_new_id())
        parts = checkpoint(self.store, self.scope, BEFORE_A_PROMPT)
        session = next((each for each in self.store.steps(self.scope.folder) if each.id == self.live.session), None)
        self._add_step(str(self.live.step), "prompt", str(text)[:TEXT_LIMIT], session.parts if session else "")
        return {"prompt": self.live.step, "warnings": self._warnings(parts)}

    def tools(self, mark: int | None) -> Answer:
        """What has changed until now is not theirs."""
        if not self.live.step:
            self.prompt("")
        parts = checkpoint(self.store, self.scope, BETWEEN_TOOLS)
        self._become(mark=mark if isinstance(mark, int) and abs(mark) < 2**63 else None, tool_began=time.time())
        self._is_in_tool.set()
        return {"warnings": self._warnings(parts)}

    def tools_ended(self) -> Answer:
        if self.live.tool_began:
            window = Window(Author(self.live.step, self.live.mark), self.live.tool_began, time.time())
            taken = checkpoint(self.store, self.scope, BETWEEN_TOOLS, [window])[WORKSPACE]
            if isinstance(taken, Taken) and taken.has_git_config and self.scope.volume:
                time.sleep(GUARD_TIME)  # or the guard's edit would count as the user's
                checkpoint(self.store, self.scope, BETWEEN_TOOLS, [window])
            self._become(tool_began=None)
            self._is_in_tool.clear()
        return {}

    def settled(self) -> Answer:
        self.tools_ended()
        self._become(step=None)
        checkpoint(self.store, self.scope, BETWEEN_TOOLS)
        return {}

    def close(self) -> None:
        """pi has ended, or has died."""
        if self.live.tool_began:
            time.sleep(DYING_TIME)
        if self._held:
            with self.store.locked():
                if self.live.step:
                    self.settled()
                self.store.forget_live(self.live.token)
            self._held.close()

    def last_prompt(self) -> Answer:
        """Finds this session's last prompt that has anything left to take back."""
        area, steps = area_of(self.store, self.scope, WORKSPACE), self.store.steps(self.scope.folder)
        for step in (each for each in steps if each.session == self.live.session and each.reason == "prompt"):
            if history.net_changes(area, [step.id]) and self._plan_of(area, steps, step).actions:
                return {"prompt": step.id, "text": step.text}
        return {}

    def undone(self, marks: Sequence[int]) -> Answer:
        """Finds the undos that have taken back the changes of these messages."""
        area, steps = area_of(self.store, self.scope, WORKSPACE), self.store.steps(self.scope.folder)
        prompts = area.steps_with(marks := [*map(int, marks)])
        if not (first := next((each for each in reversed(steps) if each.id in prompts), None)):
            return {"undos": []}
        past, undos = History(self.scope, area, steps, history.Selection(first)), set[object]()
        for path, chain in past.chains.items():
            in_force = past.in_force(path)
            numbers = {each.undone_by for each in chain if each.mark in marks and each not in in_force}
            undos |= {each.step for each in chain if each.number in numbers}
        return {"undos": [each.id for each in steps if each.id in undos]}

    def plan(self, prompt: str | None = None, marks: Sequence[int] = ()) -> Answer:
        return self.commands.plan(**self._request(prompt, marks))

    def undo(self, prompt: str | None = None, marks: Sequence[int] = ()) -> Answer:
        return self.commands.undo(**self._request(prompt, marks))

    def _request(self, prompt: str | None, marks: Sequence[int]) -> Answer:
        """From a box, only what an agent has done can be taken back."""
        is_prompt = any((each.id, each.reason) == (prompt, "prompt") for each in self.store.steps(self.scope.folder))
        if not (is_prompt or (marks and not prompt)):
            raise Refusal("no-snapshot", "There is no such prompt.")
        return {"snapshot": prompt, "marks": [] if prompt else [*map(int, marks)]}

    def summary(self, session: str) -> Answer:
        """Says what a session has changed. `pibox pi` asks this when its pi has ended."""
        steps = self.store.steps(self.scope.folder)
        step = next((each for each in steps if each.id == session and WORKSPACE in each.parts), None)
        if not step:
            return {}
        area = area_of(self.store, self.scope, WORKSPACE)
        found = Describer(self.scope, area).describe(self._plan_of(area, steps, step), with_left=True)
        changes, own = found.pop("changes"), history.selection_of(step, steps).steps
        at_home = history.net_changes(area_of(self.store, self.scope, HOME), own)
        return {
            **found,
            "id": step.id,
            "counts": Counter(each["change"] for each in changes),
            "runs_later": [each["path"] for each in changes if each["runs_later"]],
            "left_out": [self.scope.name_of(path) for path in sorted(area.left_out)],
            "changed_in_home": sum(any(v and not v.is_folder for v in (each.old, each.new)) for each in at_home),
        }

    def _plan_of(self, area: Area, steps: Sequence[Step], step: Step) -> Plan:
        return plan_of(self.scope, History(self.scope, area, steps, history.selection_of(step, steps)))

    def _wait_for(self, session: str) -> None:
        """Waits for the last checkpoint of a pi that has died in a prompt. A child of that pi may go on working."""
        deadline = time.monotonic() + SUMMARY_WAIT
        while time.monotonic() < deadline:
            first = next((each for each in self.store.live(self.scope.folder) if each.session == session), None)
            if not (first and first.step and self.store.time_of_death(first.token) is None):
                return
            time.sleep(0.005)

    def _become(self, **fields: Any) -> None:
        self.live = self.live._replace(**fields)
        self.store.set_live(self.live)

    def _add_step(self, name: str, reason: str, text: str, parts: str) -> None:
        since = self.store.last_change()
        self.store.add_step(Step(name, self.live.session, self.scope.folder, reason, time.time(), since, text, parts))

    def _warnings(self, parts: dict[str, Taken | EntryError]) -> list[str]:
        """Returns each only once in a session."""
        found = []
        for part, taken in parts.items():
            if isinstance(taken, EntryError):
                found.append(str(taken))
                continue
            reasons = dict.fromkeys(taken.unreadable, "It cannot be read") | taken.unsaved
            for reason in sorted({*reasons.values()} - self._told):
                self._told.add(reason)
                first, *others = sorted(path for path in reasons if reasons[path] == reason)
                more = f" and {len(others):,} more" if others else ""
                found.append(f"No checkpoint has {self.scope.name_of(first, part)}{more}. {reason}.")
        return found

    def _show_signs_of_life(self) -> None:
        """If this process is killed, they tell how long the tools ran."""
        while self._is_in_tool.wait():
            with suppress(OSError):
                os.utime(self.store.live_file(self.live.token))
            time.sleep(HEARTBEAT)


def _failure(taken: Taken | EntryError) -> str:
    if isinstance(taken, EntryError):
        return str(taken)
    return TOO_FULL if taken.lacks_small_files else ""


def serve(scope: Scope, folder: str, requests: BinaryIO, answers: BinaryIO) -> None:
    session: Session | None = None

    def work(line: bytes) -> Answer:
        nonlocal session
        session = session or Session(scope, Store(folder))
        return session.answer(line)

    try:
        with suppress(ConnectionError):
            while (line := requests.readline(LINE_LIMIT)).endswith(b"\n"):
                answer = answer_of(lambda: work(line))
                answers.write(json.dumps(answer).encode() + b"\n")
                answers.flush()
                if session and "session" in answer:  # pi is still loading, or the user is typing
                    with session.store.locked():
                        session.commands.expire()
    finally:
        if session:
            session.close()
            session.store.close()


def answer_of(work: Callable[[], Answer]) -> Answer:
    try:
        with with_coded_errors():
            return work()
    except EntryError as error:
        return {"error": {"code": error.code, "message": str(error)}}
