"""Runs on an engine, here or on a host. pibox itself starts each one, in a box of its own."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from pibox.core.advice import advise
from pibox.core.errors import Unreachable
from pibox.core.process import show_lines
from pibox.features.credentials import keys
from pibox.features.runs import delivery
from pibox.features.runs.model import require_model
from pibox.features.runs.on_engine.run_box import RunBox, require_runnable
from pibox.features.runs.on_engine.scheduler import (
    GRACE_TIME,
    RunScheduler,
    Starter,
    attend_in_background,
    box_of,
    image_of,
    starter_for,
)
from pibox.features.runs.records import Ending, Progress, Run
from pibox.features.runs.request import RunRequest
from pibox.features.runs.runs import OVERRAN, RUNNER_GONE, STOPPED, STOPPED_EARLY, Runs, SetUp
from pibox.features.runs.submission import Submission, require_nothing_hidden
from pibox.project import trust
from pibox.project.trust import Ask
from pibox.system.engine import labels, owned
from pibox.system.exec import Exec
from pibox.targets.box.repository import Repository
from pibox.targets.container.box import Box
from pibox.targets.kinds import machine_target_of
from pibox.verify.probe import Subject
from pibox_entry.runs import course

log = logging.getLogger(__name__)
CUT_OFF = "Its box stopped before it was done. The engine may have been restarted."


class EngineRuns(Runs):
    _starter: Starter | None = None

    @property
    def _starters(self) -> dict[str, Starter]:
        """By `trial`, which is empty for an ordinary run."""
        target, trials = machine_target_of(self.workspace), self.set_ups.items()
        starters = {trial: Starter(target, *each, Repository.of(self.workspace)) for trial, each in trials}
        return starters | ({"": self._starter} if self._starter else {})

    def box_of(self, run: Run) -> RunBox:
        return box_of(self.workspace, run)

    def is_here(self, run: Run) -> bool:
        host = self.workspace.remote.host if self.workspace.remote else None
        return not run.order.job and run.order.host == host and run.order.engine == self.workspace.engine.info.id

    def rehearsal(self, set_up: SetUp) -> AbstractContextManager[Subject]:
        return machine_target_of(self.workspace).throwaway(set_up.build, set_up.project)

    def submit(self, ask: Ask, request: RunRequest, *, locked: bool, earlier: Run | None = None) -> list[Run]:
        submission = Submission(self.workspace, ask, request, earlier)
        if not request.trial:
            self._starter = starter_for(self.workspace, ask, locked=locked)
        starter = self._starters[request.trial]
        if request.trial:
            require_runnable(starter.project)
        require_nothing_hidden(starter.project, submission.parcel)

        @contextmanager
        def on_a_copy() -> Iterator[Exec]:
            with starter.target.throwaway(starter.build, starter.project) as subject:
                yield subject.exec

        logins = keys.NOTHING
        with suppress(Unreachable):  # there is no home volume yet
            logins = keys.stored_logins(starter.project, starter.target)
        submission.decide_project_trust(starter.project, logins)
        require_model(starter.target, starter.project, logins, on_a_copy, submission.request)
        image = starter.build.id, starter.build.tag
        return submission.queue(
            os.urandom(2).hex(), engine=self.workspace.engine.info.id, image=image, is_locked=locked
        )

    def prepare(self, runs: Sequence[Run], ask: Ask) -> None:
        orders = {run.order.id: run for run in runs if not run.launched or run.order.checks}.values()
        if orders and not self._starter:
            builds, locked = (
                [*map(partial(image_of, self.workspace), orders)],
                any(run.order.is_locked for run in orders),
            )
            self._starter = starter_for(self.workspace, ask, locked=locked, build=builds[0] if all(builds) else None)

    def say(self, run: Run, message: str) -> bool:
        if not run.launched:
            return not self.records.is_busy(run.name) and self._add_to_prompt(run.name, message)
        box = self.box_of(run).find()
        return bool(box and box.running and self.box_of(run).say(box, message))

    def _add_to_prompt(self, name: str, message: str) -> bool:
        with self.records.mutex(name):
            run = self.records.require(name)
            if is_waiting := run.state == "queued" and run.progress.phase == course.AGENT:
                prompt = f"{run.progress.prompt}\n\n{message}".strip()
                self.records.save(run, progress=run.progress.model_copy(update={"prompt": prompt}))
        return is_waiting

    def keep_going(self, run: Run, ask: Ask) -> None:
        self.prepare([run], ask)
        attend_in_background(self.workspace)

    def attend(self, runs: Sequence[Run], *, detach: bool = False) -> None:
        if detach:
            RunScheduler(self, self._starters).start_first(runs)
            attend_in_background(self.workspace)
        else:
            RunScheduler(self, self._starters).run_to_completion(runs)

    def listed(self) -> list[Run]:
        current = (self.refresh(run) if not run.is_settled and self.is_here(run) else run for run in self.records.all())
        return [run for run in current if run]

    def warn_of_stalls(self, runs: list[Run]) -> None:
        queued = (run for run in runs if run.state == "queued" and not run.order.trial)
        if any(map(self.is_here, queued)) and not self.records.is_attended:
            log.warning(
                "Runs or their checks are queued, and no pibox is running to start them. Run: %s",
                advise("runs", "--wait"),
            )
        super().warn_of_stalls(runs)

    def refresh(self, run: Run) -> Run | None:
        if self.records.is_busy(run.name):  # another command is starting or fetching it
            return self.records.get(run.name)
        with self.records.mutex(run.name):
            now = self.records.get(run.name)
            return self._refreshed(now) if now and not now.is_settled else now

    def _refreshed(self, run: Run) -> Run:
        if self.records.stop_file(run).exists() or (run.has_ended and not run.launched):
            return self._stopped(run)
        if run.has_ended:  # its work could not be fetched
            return self._finish(run, "stopped", CUT_OFF)
        if run.state == "queued":
            return run
        if not run.launched:  # the command that was starting it has been killed
            self.box_of(run).remove()
            return self.records.save(run, state="queued")
        box = self.box_of(run).find()
        if not box or box.state == "stopped":
            return self._finish(run, "stopped", CUT_OFF)
        is_running, reported = self.box_of(run).status(box) if box.running else (True, {})
        if not is_running:
            found = self.box_of(run).find()
            has_reported = Progress.read(reported).state
            if found and found.running:
                return self._finish(run, "failed", RUNNER_GONE, found if has_reported else None)
            return self._finish(run, "stopped", CUT_OFF)
        if (seconds := time.time() - run.launched) > run.order.timeout + GRACE_TIME and box.running:
            return self._finish(run, "timeout", OVERRAN)
        seen = Progress.read(reported)
        so_far = {"seconds": run.progress.seconds + seconds, "cost": run.progress.cost + seen.cost}
        return run.model_copy(update={"progress": run.progress.model_copy(update=so_far)})

    def _stopped(self, run: Run) -> Run:
        if run.launched:
            run = self._finish(run, "stopped", STOPPED)
        if run.launched or run.is_settled:
            return run
        if run.state == "running":
            self.box_of(run).remove()
        reason = STOPPED if run.is_fetched else STOPPED_EARLY
        ending = (run.state, run.reason) if run.has_ended else ("stopped", reason)
        return self.records.save(run, state=ending[0], reason=ending[1], is_settled=True)

    def _ask_to_stop(self, run: Run) -> None:
        """Also ends a start that is under way, which may be waiting for on_create."""
        with suppress(FileNotFoundError):  # it has just been discarded
            self.records.stop_file(run).touch()
        if run.state == "running" and not run.launched:
            self.box_of(run).halt()

    def stop(self, runs: Sequence[Run]) -> list[Run]:
        for run in (run for run in runs if not run.has_ended):
            self._ask_to_stop(run)
        stopped = []
        for name in (run.name for run in runs):
            with self.records.mutex(name):
                run = self.records.require(name)
                stopped.append(run if run.is_settled else self._stopped(run))
        return stopped

    def discard(self, runs: Sequence[Run]) -> list[str | None]:
        return list(map(self._discard, runs))

    def _discard(self, run: Run) -> str | None:
        self._ask_to_stop(run)
        with self.records.mutex(run.name):
            commit = self.delete_branch(run := self.records.require(run.name))
            self.box_of(run).remove()
            self._remove_clone(run)
            self.records.remove(run)
        return commit

    def show_live_log(self, run: Run, show: Callable[[str], None], *, follow: bool) -> bool:
        while follow and not run.has_ended and not run.launched:
            time.sleep(0.5)
            run = self.records.require(run.name)
        box = self.box_of(self.require_here(run)).find() if run.launched and not run.has_ended else None
        if not (box and box.running):
            return False
        with self.box_of(run).log(box, follow=follow) as client:
            show_lines(client.stdout, show)
        return True

    def _finish(self, run: Run, ending: Ending, reason: str, idle: Box | None = None) -> Run:
        """Fetches what a phase has left, and then removes its box. The caller holds the run's mutex.

        An `idle` box, whose runner has come to its end, delivers by itself. That saves starting a helper.
        """
        box, image, is_sealed = self.box_of(run), run.image, run.is_sealed
        if not run.is_collected and not idle:
            if run.launched and not run.has_ended and (found := box.find()) and found.running:
                seconds = (run.before.seconds if run.before else 0) + max(0, time.time() - run.launched)
                run = run.model_copy(update={"progress": run.progress.model_copy(update={"seconds": seconds})})
            box.halt()
        if not run.is_collected:
            if run.clone != box.volume("clone") and not (run.before and run.before.phase == course.CHECKS):
                self._remove_clone(run)  # of the last attempt
            source = delivery.WorkSource(
                lambda: box.delivery(idle) if idle else box.results(trust.last_approved(self.workspace), image),
                run.clone if run.before and run.before.phase == course.CHECKS else box.volume("clone"),
                lambda: box.metered_cost(image),
                lambda: box.denied_hosts(is_sealed=is_sealed),
            )
            run, is_done = delivery.fetch(self.workspace, self.records, run, source, ending, reason)
            if not is_done:
                box.halt()
                return run
        box.remove(keep_clone=run.clone == box.volume("clone"))
        return self.records.advance(run)

    def _remove_clone(self, run: Run) -> None:
        if run.clone:
            owned.remove_volume(self.workspace.engine, labels.RUN, run.clone)
