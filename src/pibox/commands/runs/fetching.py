"""Brings a run's work back as a branch. It can be repeated after a kill at any step."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

from pibox.commands.runs.records import Ending, Progress, Records, Run, Size
from pibox.core.drafts import scratch_folder
from pibox.core.errors import BadInput, StepFailed
from pibox.core.streams import BLOCK
from pibox.project.workspace import Workspace
from pibox.targets.container.network import spending
from pibox.targets.repository import SUBMODULE, Repository

LIMITS = {"progress": 2**20, "log": 16 * 2**20, "transcript": 2**30, "bundle": 2 * 2**30}  # for all of a kind
FILE_LIMIT = 10_000
FILES_ONLY = "The agent destroyed its clone's repository. The branch has its files, but not its commits."
UNREAD = "pibox could not read what the run has left."
NOT_FETCHED = "Its work has not been fetched:"


class Source(NamedTuple):
    """Where a run's work comes from."""

    results: Callable[[], AbstractContextManager[IO[bytes]]]  # yields what `collect` printed
    clone: str | None = None  # the volume that keeps the run's files
    metered_cost: Callable[[], float] = lambda: 0
    denied_hosts: Callable[[], list[str]] = list
    notes: Sequence[str] = ()


def fetch(
    workspace: Workspace, records: Records, run: Run, source: Source, ending: Ending, reason: str
) -> tuple[Run, bool]:
    """Returns the run, and whether nothing is left to fetch. `ending` counts only if the run reports none itself."""
    try:
        return _fetch(workspace, records, run, source, ending, reason), True
    except (StepFailed, BadInput) as error:
        run = records.get(run.name) or run
        if not run.has_ended:
            run = records.save(run, state="failed", reason=UNREAD)
        if error.code == "run-lost":
            return records.save(run, reason=error.message, notes=[], clone=None), True
        note = f"{NOT_FETCHED} {error.message} {error.hint}".strip()  # the next `pibox runs` tries again
        return records.save(run, notes=[note], clone=source.clone), False


def _fetch(workspace: Workspace, records: Records, run: Run, source: Source, ending: Ending, reason: str) -> Run:
    with scratch_folder("run", str(records.folder)) as folder:
        with source.results() as stream:
            files, notes = _receive(stream, folder)
        progress = _progress_in(files["progress"])
        _keep(records, run, files)
        if not progress.state:  # the runner saves its time only after each message
            progress = progress.model_copy(update={"seconds": max(progress.seconds, run.progress.seconds)})
        if not run.has_ended or run.reason == UNREAD:
            state, reason = (progress.state, progress.reason) if progress.state else (ending, reason)
            if run.is_sealed and run.order.max_cost:  # the gateway also sees what pi does not report
                progress = progress.model_copy(update={"cost": max(progress.cost, source.metered_cost())})
            if state == "failed" and (refusal := spending.refusal_in(reason)):
                state, reason = "over-budget", refusal
            run = records.save(run, state=state, reason=reason, progress=progress, denied=source.denied_hosts())
        if not (work := progress.work):
            raise StepFailed("git", progress.problem or "The box reported no commit.")
        repository, base = Repository(workspace), run.order.base
        if not (run.tip and repository.commit_of(run.tip)):
            for bundle in files["bundle"]:
                repository.take_in(bundle)
            if repository.commit_of(work.tip) != work.tip:
                raise StepFailed("git", " ".join([f"The commit {work.tip[:8]} did not arrive.", *notes]))
            tip = repository.commit_files(work.tip, base, FILES_ONLY) if work.is_files_only else work.tip
            run = records.save(run, tip=tip)
    assert run.tip
    changes, (insertions, deletions) = repository.changes(base, run.tip), repository.lines_changed(base, run.tip)
    notes += [*source.notes, *work.notes, *([FILES_ONLY] if work.is_files_only else [])]
    for ref, commit in work.others.items():
        what, command = (
            ("a stash", "stash store")
            if ref == "refs/stash"
            else (f"the branch {ref.removeprefix('refs/heads/')}", "branch NAME")
        )
        notes.append(
            f"The agent also left {what}, which is not in the result. To keep it, run: git {command} {commit[:12]}"
        )
    for nested in [each.path for each in changes if each.mode == SUBMODULE and each.change == "added"][:3]:
        where = f"only in the volume {source.clone}" if source.clone else "not in the result"
        notes.append(f"{nested} is a repository of its own, so its files are {where}.")
    repository.create_branch(run.branch, run.tip)
    size = Size(files=len(changes), insertions=insertions, deletions=deletions)
    commits = repository.count(base, run.tip)
    return records.save(run, is_fetched=True, commits=commits, size=size, notes=notes, clone=source.clone)


def _receive(stream: IO[bytes], folder: Path) -> tuple[dict[str, list[Path]], list[str]]:
    """Returns the files of each kind, and a note for each kind that is over its limit. pibox chooses their names."""
    files: dict[str, list[Path]] = {kind: [] for kind in LIMITS}
    room, notes = dict(LIMITS), dict[str, str]()
    for number in range(FILE_LIMIT):
        if not (header := stream.readline(200)):
            return files, [*notes.values()]
        try:
            kind, size = json.loads(header)
            fits = 0 <= int(size) <= room[kind]
        except (ValueError, TypeError, KeyError, OverflowError):
            break
        with open(folder / str(number) if fits else os.devnull, "wb") as file:
            left = int(size)
            while left > 0 and (block := stream.read(min(left, BLOCK))):
                left -= file.write(block)
        if fits:
            files[kind].append(folder / str(number))
            room[kind] -= int(size)
        else:
            notes[kind] = f"The run's {kind} is over the limit of {LIMITS[kind] >> 20:,} MiB."
    raise StepFailed("run", "The box sent too many files, or something that is no file.")


def _progress_in(files: list[Path]) -> Progress:
    try:
        return Progress.read(json.loads(files[0].read_bytes()))
    except (IndexError, ValueError, RecursionError):
        return Progress.read(None)


def _keep(records: Records, run: Run, files: dict[str, list[Path]]) -> None:
    for log in files["log"]:
        log.replace(records.log_file(run))
    for number, transcript in enumerate(files["transcript"], 1):
        records.transcripts(run).mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.move(transcript, records.transcripts(run) / f"{number}.jsonl")
