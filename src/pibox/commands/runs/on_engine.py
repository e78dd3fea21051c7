"""Finds out how runs are doing, and stops and discards them. None of it needs the config."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from pibox.commands.runs import fetching
from pibox.commands.runs.records import Progress, Records, Run
from pibox.commands.runs.repository import Repository
from pibox.core.advice import Advice, Selection, advise
from pibox.core.errors import BadInput, StepFailed
from pibox.project.workspace import Workspace
from pibox.system.engine.info import engine_info
from pibox.targets.container.run_box import RunBox

log = logging.getLogger(__name__)
GRACE_TIME = 900  # past its time limit, for the last commit. Then pibox itself stops a run
LINE_LIMIT = 2**14
STOPPED = "You stopped it."
CUT_OFF = "Its box stopped before it was done. The engine may have been restarted."
RUNNER_GONE = "The program that watches the agent in the box was killed."


class Runs:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.records = workspace, Records(workspace)

    def box_of(self, run: Run) -> RunBox:
        return RunBox(self.workspace, run.box)

    def is_here(self, run: Run) -> bool:
        """Whether it is on the engine that this command works on."""
        host = self.workspace.remote.host if self.workspace.remote else None
        return run.order.host == host and run.order.engine == engine_info().id

    def require_here(self, run: Run) -> Run:
        if self.is_here(run):
            return run
        if run.order.host == (self.workspace.remote.host if self.workspace.remote else None):
            record = self.records.folder / run.name
            hint = f"Choose that engine with DOCKER_HOST or `docker context use`. If it is gone, delete {record}."
            raise BadInput("usage", f"The run {run.name} is on another engine.", hint)
        hint = f"Add --host {run.order.host}." if run.order.host else "Leave out --host."
        raise BadInput("usage", f"The run {run.name} is on {run.order.host or 'this machine'}.", hint)

    def listed(self) -> list[Run]:
        """Returns every run, and fetches the work of those here that have ended."""
        found = self.records.all()
        current = (self.refresh(run.name) if not run.is_settled and self.is_here(run) else run for run in found)
        return [run for run in current if run]

    def warn_of_stalls(self, runs: list[Run]) -> None:
        if any(run.state == "queued" and self.is_here(run) for run in runs) and not self.records.is_attended:
            log.warning(
                "No pibox is at work to start the queued runs. To start them, run: %s", advise("runs", "--wait")
            )
        for host in {run.order.host for run in runs if not run.is_settled and not self.is_here(run)}:
            command = Advice("runs", (), Selection(host=host))
            log.warning("Some runs are on another engine, and may have got further. To ask it, run: %s", command)

    def refresh(self, name: str) -> Run | None:
        if self.records.is_busy(name):  # another command is starting or fetching it
            return self.records.get(name)
        with self.records.turn(name):
            run = self.records.get(name)
            return self._refreshed(run) if run and not run.is_settled else run

    def _refreshed(self, run: Run) -> Run:
        if self.records.stop_file(run).exists() or run.has_ended:
            return self._stopped(run)
        if run.state == "queued":
            return run
        if not run.launched:  # the command that was starting it has been killed
            self.box_of(run).remove()
            return self.records.save(run, state="queued")
        box = self.box_of(run).find()
        if not box or box.state == "stopped":
            return fetching.finish(self.workspace, self.records, run, "stopped", CUT_OFF)
        is_running, reported = self.box_of(run).status(box) if box.running else (True, {})
        if not is_running:
            found = self.box_of(run).find()
            if found and found.running:
                return fetching.finish(self.workspace, self.records, run, "failed", RUNNER_GONE)
            return fetching.finish(self.workspace, self.records, run, "stopped", CUT_OFF)
        if (seconds := time.time() - run.launched) > run.order.timeout + GRACE_TIME and box.running:
            return fetching.finish(self.workspace, self.records, run, "timeout", "It went on after its time was up.")
        return run.model_copy(update={"progress": Progress.read(reported).model_copy(update={"seconds": seconds})})

    def _stopped(self, run: Run) -> Run:
        if not (run.launched or run.has_ended):
            run = self.records.save(run, state="stopped", reason="You stopped it before it began.")
        return fetching.finish(self.workspace, self.records, run, "stopped", STOPPED)

    def ask_to_stop(self, run: Run) -> None:
        """Also ends a start that is under way, which may be waiting for on_create."""
        with suppress(FileNotFoundError):  # it has just been discarded
            self.records.stop_file(run).touch()
        if run.state == "running" and not run.launched:
            self.box_of(run).halt()

    def stop(self, run: Run) -> Run:
        if not run.has_ended:
            self.ask_to_stop(run)
        with self.records.turn(run.name):
            run = self.records.require(run.name)
            return run if run.is_settled else self._stopped(run)

    def discard(self, run: Run) -> str | None:
        """Returns the commit at which the deleted branch was. The record goes last, so this can be run again."""
        self.ask_to_stop(run)
        with self.records.turn(run.name):
            run, commit = self.records.require(run.name), None
            with suppress(BadInput):  # there is no repository any more, and so no branch
                commit = self._delete_branch(run)
            self.box_of(run).remove()
            self.records.remove(run)
        return commit

    def _delete_branch(self, run: Run) -> str | None:
        repository = Repository(self.workspace)
        is_ours = run.is_fetched or (run.tip and repository.commit_of(f"refs/heads/{run.branch}") == run.tip)
        try:
            return repository.delete_branch(run.branch) if is_ours else None
        except StepFailed as error:
            error.hint = f"Nothing was deleted. {error.hint or 'Switch to another branch, and run this again.'}"
            raise

    def read_log(self, run: Run, show: Callable[[str], None], *, follow: bool) -> None:
        while follow and not run.has_ended and not run.launched:
            time.sleep(0.5)
            run = self.records.require(run.name)
        if not run.has_ended and run.launched and (box := self.box_of(self.require_here(run)).find()) and box.running:
            with self.box_of(run).log(box, follow=follow) as client:
                show_lines(client.stdout, show)
            return
        if not run.has_ended and self.is_here(run):
            run = self.refresh(run.name) or run
        with suppress(FileNotFoundError), self.records.log_file(run).open("rb") as file:
            show_lines(file, show)
        if run.reason or not run.launched:
            show(run.reason or "Its agent has not started yet.")


def show_lines(stream: IO[bytes] | None, show: Callable[[str], None]) -> None:
    while stream and (line := stream.readline(LINE_LIMIT)):
        show(line.decode("utf-8", "replace").rstrip("\n"))
