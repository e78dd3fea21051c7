"""What runs have in common, wherever they are. Only starting one needs the config."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from pibox.core.errors import BadInput, StepFailed
from pibox.core.process import show_lines
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Records, Run
from pibox.features.runs.request import RunRequest
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.targets.box.repository import Repository
from pibox.targets.protocol import Build
from pibox.verify.probe import Subject

log = logging.getLogger(__name__)

agent_log = logging.getLogger(f"{__name__}.agent")  # what happens inside a box
state_log = logging.getLogger(f"{__name__}.state")
current_run: ContextVar[str] = ContextVar("current_run", default="")  # the name of the run that this thread sees to
STOPPED, STOPPED_EARLY = "You stopped it.", "You stopped it before it began."
OVERRAN = "It went on after its time was up."
RUNNER_GONE = "The program that watches the agent in the box was killed."


class SetUp(NamedTuple):
    project: ApprovedProject
    build: Build


class Runs(ABC):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.records = workspace, Records(workspace)
        self.set_ups: dict[str, SetUp] = {}  # for the runs of a comparison, by their `trial`

    @abstractmethod
    def is_here(self, run: Run) -> bool:
        """Whether it is on the engine or the cluster that this command works on."""

    @abstractmethod
    def submit(self, ask: Ask, request: RunRequest, *, locked: bool, earlier: Run | None = None) -> list[Run]:
        """Turns a request into queued runs. Everything that can be refused is refused here."""

    @abstractmethod
    def rehearsal(self, set_up: SetUp) -> AbstractContextManager[Subject]:
        """Runs a set-up offline, on a throwaway copy of the pi files that a run would get."""

    def prepare(self, runs: Sequence[Run], ask: Ask) -> None:  # noqa: B027
        """Gets what `attend` needs for the runs of an earlier command. That may ask for approval, and build."""

    @abstractmethod
    def attend(self, runs: Sequence[Run], *, detach: bool = False) -> None:
        """Returns once the runs have ended and are fetched. With `detach`, once they go on without this command."""

    @abstractmethod
    def say(self, run: Run, message: str) -> bool:
        """Returns False unless the run's agent is at work, and has taken the message."""

    def keep_going(self, run: Run, ask: Ask) -> None:  # noqa: B027
        """Makes sure that the run gets on while this command waits for it."""

    @abstractmethod
    def listed(self) -> list[Run]:
        """Returns every run, and fetches the work of those here that have ended."""

    @abstractmethod
    def refresh(self, run: Run) -> Run | None:
        """Does the same for one run. Returns None if it has been discarded."""

    @abstractmethod
    def stop(self, runs: Sequence[Run]) -> list[Run]:
        """Also fetches their work so far."""

    @abstractmethod
    def discard(self, runs: Sequence[Run]) -> list[str | None]:
        """Returns the commit at which each deleted branch was. A record goes last, so this can be run again."""

    @abstractmethod
    def show_live_log(self, run: Run, show: Callable[[str], None], *, follow: bool) -> bool:
        """Returns False if the run's box is not running."""

    def require_here(self, run: Run) -> Run:
        if self.is_here(run):
            return run
        there, job, record = run.order.selection, run.order.job, self.records.folder / run.name
        if there != self.workspace.selection:
            hint = f"Add {' '.join(there.flags())}." if there.flags() else "Leave out --host and --cluster."
            raise BadInput("usage", f"The run {run.name} is on {run.order.place or 'this machine'}.", hint)
        if job:
            hint = f"Put those into [clusters.{job.cluster}] again. If they are gone, delete {record}."
            raise BadInput("usage", f"The run {run.name} is in the namespace {job.namespace} of {job.context}.", hint)
        hint = f"Choose that engine with DOCKER_HOST or `docker context use`. If it is gone, delete {record}."
        raise BadInput("usage", f"The run {run.name} is on another engine.", hint)

    def warn_of_stalls(self, runs: list[Run]) -> None:
        elsewhere = (run for run in runs if not run.is_settled and not self.is_here(run))
        for command in {run.advise("runs") for run in elsewhere}:
            log.warning("Some runs are elsewhere, and may have got further. To ask there, run: %s", command)

    def with_moved_branches(self, runs: Sequence[Run]) -> list[Run]:
        """A verdict is about one commit. Says so of each run whose branch is no longer there."""
        with suppress(BadInput):  # there is no repository any more
            if any(run.is_fetched for run in runs):
                tips = Repository.of(self.workspace).run_tips()
                return [_with_tip(run, tips.get(run.branch)) for run in runs]
        return [*runs]

    def merged(self, runs: Sequence[Run]) -> set[str]:
        """Returns the names of the runs that have made commits, all of which the user has merged."""
        with suppress(BadInput):  # there is no repository any more
            if with_commits := [run for run in runs if run.is_fetched and run.commits]:
                branches = Repository.of(self.workspace).merged_branches()
                return {run.name for run in with_commits if run.branch in branches}
        return set()

    def delete_branch(self, run: Run) -> str | None:
        try:
            repository = Repository.of(self.workspace)
        except BadInput:  # there is no repository any more, and so no branch
            return None
        is_ours = run.is_fetched or (run.tip and repository.commit_of(f"refs/heads/{run.branch}") == run.tip)
        try:
            commit = repository.delete_branch(run.branch) if is_ours else None
        except StepFailed as error:
            error.hint = f"Nothing was deleted. {error.hint or 'Switch to another branch, and run this again.'}"
            raise
        repository.keep(run.name, [])
        with suppress(StepFailed):  # a submodule may be gone. Its branch stays, since a merge may need that commit
            for _, copy, _ in Parcel(repository, run.order.base).parts[1:]:
                copy.keep(run.name, [])
        return commit

    def read_log(self, run: Run, show: Callable[[str], None], *, follow: bool) -> None:
        self.warn_of_stalls([run] if self.is_here(run) else [])
        shown = -1  # the last phase whose log has been shown
        while True:
            for phase in range(shown + 1, run.progress.phases + 1):
                with suppress(FileNotFoundError), self.records.log_file(run, phase).open("rb") as file:
                    show_lines(file, show)
            shown = max(shown, run.progress.phases)
            if run.has_ended:
                break
            if shown == run.progress.phases and self.show_live_log(run, show, follow=follow):
                if run.order.job or not follow:
                    return
                shown += 1
            run = (self.refresh(run) if self.is_here(run) else None) or self.records.require(run.name)
            if not (follow or run.has_ended or run.progress.phases > shown):
                break
            time.sleep(0 if run.has_ended else 0.2)
        if run.reason or not (run.launched or run.is_fetched):
            show(run.reason or "Its agent has not started yet.")


def _with_tip(run: Run, tip: str | None) -> Run:
    if not (run.is_fetched and run.is_settled and run.tip) or tip == run.tip or run.order.trial:
        return run
    remark = f"That was at {run.tip[:8]}, and the branch has {'moved' if tip else 'been deleted'} since."
    if tip and run.order.checks:
        remark += f" To check it again, run: {run.advise('run', '--continue', run.name)}"
    return run.model_copy(update={"reason": f"{run.reason} {remark}".strip(), "is_fetched": bool(tip)})
