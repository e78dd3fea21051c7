"""What pibox knows of each run. The records are on this machine, where no box can write them."""

import difflib
import fcntl
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pibox.core.advice import Advice, Selection
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import write_atomically
from pibox.core.mutex import flock, is_held
from pibox.core.paths import data_folder
from pibox.project.workspace import Workspace
from pibox_entry.runs import course

NAME = r"[a-z0-9][a-z0-9_-]{0,39}"
Ending = Literal["passed", "failed", "timeout", "over-budget", "stopped"]
Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Amount = Annotated[float, Field(ge=0, lt=1e15)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class CheckResult(Model):
    command: str
    passed: bool
    status: int | None  # None if the time ran out
    output: str  # its end


class LeftFile(Model):
    path: str
    why: Literal["ignored", "filter", "nested"]
    is_kept: bool  # whether `left_commit` has it


class Work(Model):
    path: str = ""  # of a submodule
    tip: Commit
    others: dict[str, Commit] = {}  # the commits that `tip` lacks, by what has them
    left_files: list[LeftFile] = []
    left_commit: Commit | None = None
    modules: list["Work"] = []
    notes: list[str]
    is_files_only: bool  # the agent destroyed its repository, so the commit has no parent


class LeftBehind(Model):
    what: str
    why: str  # with the command that keeps it


class Progress(Model):
    """What a box reports of one phase, or the record of all phases so far. See pibox_entry.runs.course."""

    state: Ending | None = None
    reason: str = ""
    answer: str = ""
    tokens: dict[Literal["input", "output", "cache_read", "cache_write"], int] = {}
    cost: Amount = 0
    seconds: Amount = 0
    checks: list[CheckResult] = []
    work: Work | None = None
    problem: str = ""  # why there is no work
    is_unfinished: bool = False  # whether the agent left a merge or a rebase
    has_crashed: bool = False  # whether pi itself failed, and not its model or its box
    # Only a record has these.
    phase: Literal["agent", "checks"] = "agent"
    prompt: str = ""  # for the agent, after its first
    attempts: int = 1
    retries: int = 0  # that have been used
    phases: int = 0  # that have ended
    losses: int = 0  # of pods

    def after(self, seen: "Progress", limits: course.Limits) -> "Progress":
        return Progress.read(course.next_state(self.model_dump(), seen.model_dump(), limits))

    @classmethod
    def read(cls, reported: object) -> "Progress":
        try:
            return cls.model_validate(reported)
        except ValidationError:
            return cls(state="failed", reason="Something in the box overwrote the record of the run's progress.")


class Size(Model):
    files: int = 0
    insertions: int = 0
    deletions: int = 0


class Job(Model):
    """Where the runs of an order are, on a cluster."""

    cluster: str
    context: str
    namespace: str
    name: str


class RunBatch(Model):
    """What the runs of one `pibox run` have in common."""

    id: str
    base: str
    pi_arguments: list[str]
    checks: list[str]
    timeout: float
    max_cost: float | None
    jobs: int
    host: str | None
    engine: str
    job: Job | None = None
    image: tuple[str, str] | None = None  # the id and the tag of the one that its runs get on an engine
    is_locked: bool = False
    retries: int = 0
    trial: str = ""  # names one side of a comparison. Only `compare` starts such a run, and it gets no branch
    reset: list[str] = []  # the defaults that replace the user's own values in the run's copy of the home

    @property
    def limits(self) -> course.Limits:
        return course.Limits(self.checks, self.retries, self.timeout, self.max_cost)

    @property
    def place(self) -> str | None:
        return self.job.cluster if self.job else self.host

    @property
    def selection(self) -> Selection:
        return Selection(host=self.host, cluster=self.job.cluster if self.job else None)


class Run(Model):
    format: Literal[1] = 1
    name: str
    prompt: str
    order: RunBatch
    index: int = 0  # among the runs of its order
    created: float
    state: Literal["queued", "running"] | Ending = "queued"
    reason: str = ""
    has_own_ending: bool = True  # False if `state` and `reason` only say that fetching its work has failed
    launched: float | None = None  # when its latest phase began. It is None while the next one is starting
    first_order: str = ""  # its id, once the run has been carried on under another
    before: Progress | None = None  # on an engine: the record when that phase began
    start: str | None = None  # the commit that its box began with
    is_collected: bool = False  # whether the record and the branch have what that box has left
    image: str = ""
    is_sealed: bool = False
    progress: Progress = Progress()
    tip: str | None = None  # in the user's repository
    is_fetched: bool = False  # whether it has its branch
    commits: int = 0
    size: Size = Size()
    denied: list[str] = []
    notes: list[str] = []
    left_behind: list[LeftBehind] = []
    clone: str | None = None  # the volume that is kept until --discard
    is_settled: bool = False  # whether nothing is left to fetch or to remove

    @property
    def branch(self) -> str:
        return f"pibox/{self.name}"

    @property
    def box(self) -> str:
        """With the order's id, so that a new run never finds the volumes of an old one."""
        return f"{self.name}.{self.first_order or self.order.id}"

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    def advise(self, command: str, *arguments: str) -> Advice:
        return Advice(command, arguments, self.order.selection)


class Records:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.state / "runs"

    def all(self) -> list[Run]:
        found = (self.get(file.parent.name) for file in self.folder.glob("*/run.json"))
        return sorted(filter(None, found), key=lambda run: run.created)

    def get(self, name: str) -> Run | None:
        try:
            run = Run.model_validate(json.loads((file := self.folder / name / "run.json").read_bytes()))
            has_phases = "is_collected" in run.model_fields_set
            return run if has_phases else run.model_copy(update={"is_collected": run.is_fetched})
        except FileNotFoundError:
            return None
        except ValueError:
            hint = "If a newer pibox wrote it, upgrade pibox. Otherwise delete its folder."
            raise StepFailed("run-record", f"{file} cannot be read.", hint) from None

    def require(self, name: str) -> Run:
        name = name.removeprefix("pibox/")
        if re.fullmatch(NAME, name) and (run := self.get(name)):
            return run
        near = difflib.get_close_matches(name, [run.name for run in self.all()], n=1)
        hint = f"Did you mean {near[0]}?" if near else "To list the runs, run: pibox runs"
        raise BadInput("no-run", f"There is no run named {name}.", hint)

    def save(self, run: Run, **changes: object) -> Run:
        run = run.model_copy(update=changes)
        write_atomically(self.folder / run.name / "run.json", json.dumps(run.model_dump()).encode())
        return run

    def remove(self, run: Run) -> None:
        (self.folder / run.name / "run.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / run.name, ignore_errors=True)

    def log_file(self, run: Run, phase: int) -> Path:
        """The number of phases says which one has ended last."""
        return self.folder / run.name / (f"log.{phase}" if phase else "log")

    def advance(self, run: Run) -> Run:
        """Call it once a phase's box is gone. The run then has ended, or waits for its next box."""
        if not run.progress.state:
            return self.save(
                run, state="queued", reason="", has_own_ending=True, launched=None, before=None, is_collected=False
            )
        return self.save(run, state=run.progress.state, reason=run.progress.reason, is_settled=True)

    def stop_file(self, run: Run) -> Path:
        """It exists once the user has asked for a stop. Writing it needs no lock."""
        return self.folder / run.name / "stop"

    def transcripts(self, run: Run) -> Path:
        return transcripts_folder(self.workspace, run.order.host) / run.box

    def mutex(self, name: str, subject: str = "") -> AbstractContextManager[None]:
        """Held while a run is started, fetched or discarded."""
        return flock(self._lock(name), subject or f"the run {name}")

    def is_busy(self, name: str) -> bool:
        return is_held(self._lock(name))

    def _lock(self, name: str) -> Path:
        return self.folder / f"{name}.lock"

    @contextmanager
    def attending(self) -> Iterator[int]:
        """Shared by the commands that start queued runs. Yields a descriptor, which a child process can inherit."""
        with (self.folder / ".attending").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            yield file.fileno()

    @property
    def is_attended(self) -> bool:
        return is_held(self.folder / ".attending")

    def counting(self) -> AbstractContextManager[None]:
        """Held while names or free places are given out."""
        return flock(self.folder / ".lock", "the list of runs")


def transcripts_folder(workspace: Workspace, host: str | None) -> Path:
    """Transcripts are the user's data, and outlast the run's record."""
    return data_folder() / "transcripts" / workspace.state.name / (f"on-{host}" if host else "here")
