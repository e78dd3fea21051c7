"""Carries a comparison out as ordinary runs, and keeps their outcomes, so that the same command can go on with it."""

import json
import logging
import random
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Literal, NamedTuple

from pydantic import Field

from pibox.core.errors import PiboxError, StepFailed
from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.mutex import flock
from pibox.features.compare.change import SetUps
from pibox.features.runs.commands import Showing
from pibox.features.runs.records import Model, Run
from pibox.features.runs.request import RunRequest
from pibox.features.runs.runs import Runs
from pibox.project.trust import Ask
from pibox_entry.readers import transcripts
from pibox_entry.runs import course

log = logging.getLogger(__name__)
Side = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")
POLL_TIME = 0.3


class Outcome(Model):
    side: Side
    group: int  # the place of its request
    prompt: str
    state: str
    counts: bool  # otherwise it has ended for a reason outside the agent
    reason: str
    cost: float
    share: float | None  # its limit
    tokens: int
    seconds: float
    calls: int  # of the tools of the packages that differ

    @property
    def passed(self) -> bool:
        return self.state == "passed"

    @property
    def is_cut_short(self) -> bool:
        return self.counts and self.state == "over-budget"


class Record(Model):
    format: Literal[1] = 1
    starts: list[str]  # the commit of each request
    outcomes: dict[str, Outcome] = Field(default_factory=dict)  # by the run's box, oldest first
    is_finished: bool = False


class Plan(NamedTuple):
    to_start: dict[tuple[int, Side], list[str]]  # the prompts
    under_way: list[Run]  # submitted, and not collected yet
    spent: float

    @property
    def new_runs(self) -> int:
        return sum(map(len, self.to_start.values()))


class Comparison:
    """Each request has the tasks that share a commit and checks. Its `start` is that commit."""

    def __init__(self, runs: Runs, set_ups: SetUps, requests: list[RunRequest], cap: float | None) -> None:
        self.runs, self.set_ups, self.requests, self.cap = runs, set_ups, requests, cap
        sides = [[each.build.tag, each.project.config.box.env] for each in set_ups[:2]]
        tasks = [[sorted({*each.prompts}), each.checks, each.pi_arguments, each.reset] for each in requests]
        self.id = digest_of(sides, tasks, runs.workspace.selection.flags())[:6]
        self.file = runs.workspace.state / "comparisons" / f"{self.id}.json"
        self.record = Record(starts=[str(each.start) for each in requests])
        for group in range(len(requests)):
            runs.set_ups |= {self._trial(group, side): getattr(set_ups, side) for side in SIDES}

    def _trial(self, group: int, side: Side) -> str:
        return f"{self.id}-{group}-{side}"

    def _own_runs(self) -> list[Run]:
        return [run for run in self.runs.records.all() if run.order.trial in self.runs.set_ups]

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Goes on with an earlier one, unless that was finished and the user has committed since."""
        with flock(self.file.with_suffix(".lock"), "this comparison"):
            try:
                earlier = Record.model_validate_json(self.file.read_bytes())
                self.record = self.record if earlier.is_finished and earlier.starts != self.record.starts else earlier
            except FileNotFoundError:
                pass
            except ValueError:
                hint = "If a newer pibox wrote it, upgrade pibox. Otherwise delete it."
                raise StepFailed("run-record", f"{self.file} cannot be read.", hint) from None
            if self._own_runs():
                self.runs.listed()
                self._collect()
            self._set_aside_what_was_cut_short()
            yield

    def _set_aside_what_was_cut_short(self) -> None:
        """To repeat only the runs that had reached a much lower limit would keep just the cheap ones."""
        outcomes = self.record.outcomes
        lowest = min((each.share for each in outcomes.values() if each.is_cut_short and each.share), default=0)
        runs = 2 * sum(len(each.prompts) for each in self.requests) + self._jobs
        if lowest and not self._own_runs() and (self.cap is None or (self.cap - self.spent) / runs > 2 * lowest):
            log.info("Earlier runs were stopped at $%.3g. With the higher limit, every run is made again.", lowest)
            aside = {box: o.model_copy(update={"counts": False, "state": "stopped"}) for box, o in outcomes.items()}
            self.record = self.record.model_copy(update={"outcomes": aside})

    def plan(self) -> Plan:
        """Both sides get one random order, so that the runs of a pair start at about the same time."""
        under_way, to_start = self._own_runs(), dict[tuple[int, Side], list[str]]()
        for group, request in enumerate(self.requests):
            prompts = random.sample(request.prompts, len(request.prompts))
            for side in random.sample(SIDES, 2):
                done = Counter(each.prompt for each in self._counted(group, side))
                done.update(run.prompt for run in under_way if run.order.trial == self._trial(group, side))
                to_start[group, side] = []
                for prompt in prompts:
                    if done[prompt]:
                        done[prompt] -= 1
                    else:
                        to_start[group, side].append(prompt)
        return Plan(to_start, under_way, self.spent)

    @property
    def spent(self) -> float:
        return sum(each.cost for each in self.record.outcomes.values())

    def share(self, plan: Plan) -> float | None:
        """Returns each run's limit. A run can pass that by one reply, so one share for each job is held back."""
        if self.cap is None:
            return None
        left = self.cap - plan.spent - sum(run.order.max_cost or 0 for run in plan.under_way)
        return max(left, 0) / (plan.new_runs + self._jobs)

    @property
    def _jobs(self) -> int:
        return 2 * self.requests[0].jobs

    def carry_out(self, plan: Plan, ask: Ask, showing: Showing) -> None:
        share = self.share(plan)
        self._save(is_finished=False)
        try:
            for group, request in enumerate(self.requests):
                for (its_group, side), prompts in plan.to_start.items():
                    if its_group != group or not prompts:
                        continue
                    trial = self._trial(group, side)
                    name = f"compare-{trial}-{random.randbytes(2).hex()}"
                    wanted = request._replace(prompts=prompts, name=name, trial=trial, max_cost=share)
                    self.runs.submit(ask, wanted._replace(start=self.record.starts[group]), locked=False)
                of_group = [self._trial(group, side) for side in SIDES]
                if queued := [run for run in self._own_runs() if run.order.trial in of_group]:
                    with self._within_the_cap(share), showing([run.name for run in queued]):
                        self.runs.attend(queued)
                self._collect()
                if not self._has_room(share):
                    break
        except (KeyboardInterrupt, PiboxError):
            log.info("Stopping the runs that have not ended")
            self.runs.stop(self._own_runs())
            self._collect()
            raise
        self._save(is_finished=True)

    @contextmanager
    def _within_the_cap(self, share: float | None) -> Iterator[None]:
        def watch() -> None:
            while share and not has_ended.wait(POLL_TIME):
                waiting = [
                    run for run in self._own_runs() if not (run.launched or run.has_ended or run.progress.phases)
                ]
                if waiting and not self._has_room(share):
                    with suppress(PiboxError):  # it is tried again
                        self.runs.stop(waiting)

        has_ended, watcher = threading.Event(), threading.Thread(target=copy_context().run, args=[watch])
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            watcher.join()

    def _has_room(self, share: float | None) -> bool:
        """Whether the next run of each job fits, if it costs twice its share, or as much as the dearest so far."""
        if not (self.cap and share):
            return True
        plan = self.plan()
        paid = [run.progress.cost for run in plan.under_way if run.has_ended or run.progress.phases]
        costs = [*(each.cost for each in self.record.outcomes.values()), *paid]
        coming = min(self._jobs, plan.new_runs + len(plan.under_way) - len(paid))
        return sum(costs) + coming * max([2 * share, *costs]) <= self.cap + 1e-9

    def _collect(self) -> None:
        """An outcome is saved before its run is discarded."""
        ended = [run for run in self._own_runs() if run.has_ended]
        self._save(outcomes=self.record.outcomes | {run.box: self._outcome_of(run) for run in ended})
        self.runs.discard(ended)

    def _save(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        write_atomically(self.file, json.dumps(self.record.model_dump()).encode())

    def _outcome_of(self, run: Run) -> Outcome:
        progress, (_, group, side) = run.progress, run.order.trial.split("-")
        was_checked = progress.phase == course.CHECKS and bool(progress.checks)
        is_the_agents = run.state != "failed" or was_checked or progress.is_unfinished or progress.has_crashed
        files = self.runs.records.transcripts(run).glob("*.jsonl")
        events = {event for file in files for event in transcripts.events(str(file), "")}
        return Outcome.model_validate(
            {"side": side, "group": group, **run.model_dump(include={"prompt", "state", "reason"})}
            | {"share": run.order.max_cost}
            | {"cost": progress.cost, "tokens": sum(progress.tokens.values()), "seconds": progress.seconds}
            | {"counts": is_the_agents and run.is_settled and run.state != "stopped" and not progress.losses}
            | {"calls": sum(kind == "call" and name in self.set_ups.tools[side] for kind, _, name, _ in events)}
        )

    def _counted(self, group: int, side: Side) -> list[Outcome]:
        return [
            each for each in self.record.outcomes.values() if each.counts and (each.group, each.side) == (group, side)
        ]

    def pairs(self) -> list[list[tuple[Outcome, Outcome]]]:
        """Returns those of each task. A run whose partner does not count is left out."""
        return [
            list(zip(*([each for each in side if each.prompt == prompt] for side in sides), strict=False))
            for group, request in enumerate(self.requests)
            for sides in [[self._counted(group, side) for side in SIDES]]
            for prompt in dict.fromkeys(request.prompts)
        ]
