"""Starts each of an engine's runs when it has a free place, follows it, and fetches its work.

The records say what is left to do, so any later command can take over from one that was killed.
"""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import dataclass

from pibox.command.building import lock_and_build
from pibox.command.mutex import machine_box_mutex
from pibox.core import effects
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.files import scratch_folder
from pibox.core.process import show_lines
from pibox.features.runs.on_engine.run_box import RunBox, require_runnable
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Progress, Records, Run
from pibox.features.runs.runs import Runs, agent_log, current_run, state_log
from pibox.features.runs.submission import require_nothing_hidden, task_of, write_parcel
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.exec import Stream
from pibox.targets.box import git_settings, mounts
from pibox.targets.box.repository import Repository
from pibox.targets.protocol import Build, MachineTarget
from pibox_entry.runs import course

log = logging.getLogger(__name__)

GRACE_TIME = 900  # past its time limit, for the last commit. Then pibox itself stops a run
POLL_TIME = 0.3
MAIN = "from pibox.cli.main import main; main()"


@dataclass(frozen=True)
class Starter:
    target: MachineTarget
    project: ApprovedProject
    build: Build
    repository: Repository

    def start(self, records: Records, run: Run, given_up: threading.Event) -> Run:
        """The caller holds the run's mutex. Until `launched` is saved, there is no work that could be lost."""
        project = trust.with_present_access(self.project)  # the run may have been queued for hours
        require_runnable(project)
        start, build, box = (
            run.tip or run.order.base,
            image_of(project.workspace, run) or self.build,
            box_of(project.workspace, run),
        )
        if project.hidden:
            require_nothing_hidden(project, Parcel(self.repository, run.order.base))
        log.info("Cloning %s%s", start[:8], " for the checks" if run.progress.phase == course.CHECKS else "")
        git = git_settings.for_box(project, mounts.plan_mounts(project))
        (parcel := Parcel(self.repository, start)).require_complete(is_confined=project.config.is_confined)
        with scratch_folder("run") as folder:
            sources = write_parcel(parcel, folder / "pack", records, run)
            box.fill(project, build, task_of(run, project, self.repository, git, sources), folder / "pack")
        budget = run.order.max_cost and max(run.order.max_cost - run.progress.cost, 1e-9)
        with box.started(project.with_run_budget(budget), build):
            if given_up.is_set() or records.stop_file(run).exists():
                raise StepFailed("stopped", "It was stopped.")
            is_sealed = project.config.seal is not None
            return records.save(run, launched=time.time(), start=start, image=build.id, is_sealed=is_sealed)


def box_of(workspace: Workspace, run: Run, phase: int | None = None) -> RunBox:
    """Each phase has a box of its own, with its own count of what it spends. By default, it is the latest."""
    phase = (run.before.phases if run.before else 0) if phase is None else phase
    return RunBox(workspace, f"{run.box}.{phase}" if phase else run.box)


def image_of(workspace: Workspace, run: Run) -> Build | None:
    """All runs of an order get one image, however long they are queued, unless it has been deleted."""
    return Build(*run.order.image) if run.order.image and workspace.engine.api.own_image(run.order.image[0]) else None


def starter_for(workspace: Workspace, ask: Ask, *, locked: bool, build: Build | None = None) -> Starter:
    with machine_box_mutex(workspace) as (target, _):
        if build:
            project = trust.approved_project(workspace, ask)
        else:
            project, build = lock_and_build(target, ask, locked=locked, to_start=False)
        require_runnable(project)
    return Starter(target, project, build, Repository.of(workspace))


class RunScheduler:
    def __init__(self, runs: Runs, starters: dict[str, Starter]) -> None:
        """A run that is queued needs a starter for its `trial`."""
        self.runs, self.records, self.starters = runs, runs.records, starters
        self._leaving = threading.Event()
        self._starting: set[str] = set()
        self._clients: set[Stream] = set()

    def run_to_completion(self, runs: Sequence[Run]) -> None:
        self._side_by_side(self._run_to_completion, runs)

    def start_first(self, runs: Sequence[Run]) -> None:
        self._side_by_side(self._start, runs[: runs[0].order.jobs])

    def _side_by_side(self, step: Callable[[str], object], runs: Sequence[Run]) -> None:
        def on_its_own(name: str) -> None:
            current_run.set(name)
            step(name)

        with self.records.attending(), ExitStack() as stack:
            orders = {run.order.id: run.order.jobs for run in runs}
            pools = {order: stack.enter_context(ThreadPoolExecutor(jobs)) for order, jobs in orders.items()}
            try:
                in_order = sorted(runs, key=lambda run: run.state == "queued")
                pending = [pools[run.order.id].submit(copy_context().run, on_its_own, run.name) for run in in_order]
                for each in as_completed(pending):
                    each.result()
            except BaseException:
                self._leave()
                raise

    def _leave(self) -> None:
        """Makes the threads end. Agents that are at work go on, and a run that was starting is queued again."""
        self._leaving.set()
        for client in [*self._clients]:
            client.stop()
        while self._starting:  # a box may not exist yet, and would then go on to run on_create
            for run in filter(None, map(self.records.get, [*self._starting])):
                with suppress(PiboxError):
                    if not run.launched:
                        box_of(self.runs.workspace, run).halt()
            time.sleep(POLL_TIME)

    def _run_to_completion(self, name: str) -> None:
        state = ""
        while not self._leaving.is_set() and (run := self.records.get(name)) and not run.has_ended:
            if run.state == "queued" and self._start(name):
                continue
            if run.launched:
                if state != run.state:
                    state_log.info("%s", state := run.state)
                self._follow(run)
            if not self._leaving.is_set() and (now := self.runs.refresh(run)) and now.state == run.state:
                self._leaving.wait(POLL_TIME)
        if not self._leaving.is_set():
            with self.records.mutex(name):  # another command may still be fetching it
                state_log.info("%s", run.state if (run := self.records.get(name)) else "discarded")

    def _start(self, name: str) -> bool:
        """Returns False if the run has to wait for a free place, or another command has taken it."""
        if not self.starters or self._leaving.is_set() or self.records.is_busy(name):
            return False
        with self.records.mutex(name):
            with self.records.counting():
                if not (run := self.records.get(name)) or run.state != "queued" or not self._has_place(run):
                    return False
                run = self.records.save(run, state="running", before=run.progress)
            self._starting.add(name)
            try:
                with effects.collecting(apart=True):  # "the box" would be taken for the user's own
                    self.starters[run.order.trial].start(self.records, run, self._leaving)
            except (StepFailed, BadInput) as error:
                self._after_failed_start(self.records.require(name), error)
            finally:
                self._starting.discard(name)
        return True

    def _has_place(self, run: Run) -> bool:
        running = sum(each.order.id == run.order.id and each.state == "running" for each in self.records.all())
        return running < run.order.jobs and not self.records.stop_file(run).exists()

    def _after_failed_start(self, run: Run, error: PiboxError) -> None:
        if run.launched:  # the agent may be at work all the same, and `refresh` finds that out
            log.warning("%s", error.message)
            return
        box_of(self.runs.workspace, run).remove()
        if self._leaving.is_set() or self.records.stop_file(run).exists():
            self.records.save(run, state="queued")
        else:
            reason = course.not_started(run.progress.model_dump(), f"{error.message} {error.hint}")
            progress = run.progress.after(Progress(state="failed", reason=reason), run.order.limits)
            self.records.advance(run.model_copy(update={"progress": progress}))

    def _follow(self, run: Run) -> None:
        """Returns when the runner has ended, or is long overdue."""
        if not ((box := box_of(self.runs.workspace, run).find()) and box.running and run.launched):
            return
        overdue_in = run.launched + run.order.timeout + GRACE_TIME - time.time()
        with box_of(self.runs.workspace, run).log(box, follow=True, timeout=overdue_in) as client:
            self._clients.add(client)
            try:
                if not self._leaving.is_set():
                    show_lines(client.stdout, lambda line: agent_log.info("%s", line))
            finally:
                self._clients.discard(client)


def attend_in_background(workspace: Workspace) -> None:
    """Starts a `pibox runs --wait` that outlives this terminal. It has this shell's keys, and stores none."""
    command = [sys.executable, "-P", "-c", MAIN, "runs", *workspace.selection.flags(), "--wait"]
    records = Records(workspace)
    with records.attending() as lock, (records.folder / "background.log").open("ab") as file:
        machine.HERE.spawn(
            command,
            cwd=workspace.root,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            pass_fds=[lock],
        )
