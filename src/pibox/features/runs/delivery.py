"""Brings a run's work back as a branch. It can be repeated after a kill at any step."""

import json
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import scratch_folder
from pibox.core.process import BLOCK
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Ending, LeftBehind, Progress, Records, Run, Size, Work
from pibox.project.workspace import Workspace
from pibox.targets.box import seal
from pibox.targets.box.repository import Changed, Repository
from pibox_entry.runs import course
from pibox_entry.runs.clone import FILES_ONLY
from pibox_entry.runs.work import MORE_PATHS

LIMITS = {
    "progress": 2**20,
    "log": 16 * 2**20,
    "transcript": 2**30,
    "bundle": 2 * 2**30,
    "lfs": 10 * 2**30,
}  # for all of a kind
FILE_LIMIT = 10_000
UNREAD = "pibox could not read what the run has left."
NOT_CHECKED = "Its work could not be fetched, so it has not been checked."
NOT_FETCHED = "Its work has not been fetched:"
WHY = {
    "ignored": "git ignores it.",
    "filter": "It needs a git filter that the box lacks.",
    "nested": "It is a repository of its own.",
}
TESTS = re.compile(r"(^|/)((tests?|specs?|__tests__)/|test_[^/]*$)|[._](test|spec)\.\w+$|Tests?\.\w+$")
# The file that says what such a command does.
RECIPES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json"),
    **{"make": "Makefile", "just": "justfile", "tox": "tox.ini", "nox": "noxfile.py", "pytest": "conftest.py"},
}


class Received(NamedTuple):
    file: Path
    repository: str  # the path of a submodule, or nothing


class WorkSource(NamedTuple):
    """Where a run's work comes from."""

    results: Callable[[], AbstractContextManager[IO[bytes]]]  # yields what `collect` printed
    clone: str | None = None  # the volume that keeps the run's files
    metered_cost: Callable[[], float] = lambda: 0
    denied_hosts: Callable[[], list[str]] = list


def fetch(
    workspace: Workspace, records: Records, run: Run, source: WorkSource, ending: Ending, reason: str
) -> tuple[Run, bool]:
    """Returns the run, and whether nothing is left to fetch. `ending` counts only if the box reports none itself."""
    if run.has_ended and run.has_own_ending:  # an earlier try has failed
        ending, reason = run.state, run.reason  # type: ignore[assignment]
    try:
        with scratch_folder("run", str(records.folder)) as folder:
            with source.results() as stream:
                files, notes = _receive(stream, folder)
            seen = _progress_in(files["progress"])
            denied = [*dict.fromkeys([*run.denied, *source.denied_hosts()])]
            run = records.save(run, progress=_record(run, seen, source, ending, reason), denied=denied)
            _keep(records, run, files)
            if not (run.before and run.before.phase == course.CHECKS):
                run = _fetch_work(Repository.of(workspace), records, run, seen, files, notes, source.clone)
        return records.save(run, is_collected=True), True
    except (StepFailed, BadInput) as error:
        run = records.get(run.name) or run
        if error.code == "run-lost":
            lost = run.progress.model_copy(update={"state": "failed", "reason": error.message})
            return records.save(run, progress=lost, notes=[], clone=None, is_collected=True), True
        was_read = run.progress.state or run.progress.phase == course.CHECKS
        state, reason = run.progress.state or "failed", run.progress.reason or (NOT_CHECKED if was_read else UNREAD)
        note = f"{NOT_FETCHED} {error.message} {error.hint}".strip()  # the next `pibox runs` tries again
        reason = "" if state == "passed" else reason
        changes = {"notes": [note], "clone": source.clone, "has_own_ending": bool(run.progress.reason) or not reason}
        return records.save(run, state=state, reason=reason, **changes), False


def _record(run: Run, seen: Progress, source: WorkSource, ending: Ending, reason: str) -> Progress:
    """A depot sends the whole record. So does the box of an older pibox, which had only one phase."""
    if not seen.state:  # the runner saves its time only after each message
        elapsed = run.progress.seconds - (run.before.seconds if run.before else 0)
        seen = seen.model_copy(update={"state": ending, "reason": reason, "seconds": max(seen.seconds, elapsed)})
    if seen.state == "failed" and (refusal := seal.refusal_in(seen.reason)):
        seen = seen.model_copy(update={"state": "over-budget", "reason": refusal})
    if run.is_sealed and run.order.max_cost:  # the gateway also sees what pi does not report
        seen = seen.model_copy(update={"cost": max(seen.cost, source.metered_cost())})
    return run.before.after(seen, run.order.limits) if run.before else seen


def _fetch_work(
    repository: Repository,
    records: Records,
    run: Run,
    seen: Progress,
    files: dict[str, list[Received]],
    notes: list[str],
    clone: str | None,
) -> Run:
    if not (work := seen.work):
        raise StepFailed("git", seen.problem or "The box reported no commit.")
    base, start = run.order.base, run.start or run.order.base
    copies = {part.path: part for part in Parcel(repository, start).parts}
    works = [work.model_copy(update={"path": ""}), *(each for each in work.modules if each.path)]
    for each in works:
        if each.path not in copies:
            hint = "Run: git submodule update --init --recursive"
            raise StepFailed("git", f"Your copy of the submodule {each.path} is gone.", hint)
        _take_in(copies[each.path].repository, each, files, notes)
    tip = work.tip
    if work.is_files_only:
        is_made = run.tip and run.tip != start and repository.commit_of(run.tip)
        tip = str(run.tip) if is_made else repository.commit_files(work.tip, start, FILES_ONLY)
    run = records.save(run, tip=tip)
    notes = [*notes, *(note for each in works for note in each.notes), *([FILES_ONLY] * work.is_files_only)]
    notes += about_checks(repository.changes(base, tip), run.order.checks)
    if run.progress.losses:
        notes.append("A pod was lost, and the next one went on from its last delivery. The cost lacks what came after.")
    if run.order.trial:
        return records.save(run, notes=notes, is_fetched=True, clone=clone)
    for each in works:
        _, copy, commit = copies[each.path]
        copy.keep(run.name, [*filter(None, [each.left_commit]), *each.others.values()])
        if each.path and each.tip != commit:
            copy.create_branch(run.branch, each.tip, replacing=commit)
        if each.path and copy.commit_of(f"refs/heads/{run.branch}") == each.tip:
            notes.append(f"The submodule {each.path} has a branch {run.branch} too. Push it before you push the merge.")
    repository.create_branch(run.branch, tip, replacing=start if run.is_fetched else None)
    return records.save(
        run,
        is_fetched=True,
        commits=repository.count(base, tip),
        size=size_of(repository, base, tip),
        notes=notes,
        left_behind=[left for each in works for left in left_behind(each, clone)],
        clone=clone,
    )


def size_of(repository: Repository, base: str, tip: str) -> Size:
    insertions, deletions = repository.lines_changed(base, tip)
    return Size(files=len(repository.changes(base, tip)), insertions=insertions, deletions=deletions)


def _take_in(repository: Repository, work: Work, files: dict[str, list[Received]], notes: list[str]) -> None:
    for kind, take_in in (("lfs", repository.take_in_lfs), ("bundle", repository.take_in)):
        for received in (each for each in files[kind] if each.repository == work.path):
            take_in(received.file)
    for commit in filter(None, [work.tip, work.left_commit, *work.others.values()]):
        if repository.commit_of(commit) != commit:
            raise StepFailed("git", " ".join([f"The commit {commit[:8]} did not arrive.", *notes]))


def _receive(stream: IO[bytes], folder: Path) -> tuple[dict[str, list[Received]], list[str]]:
    """Returns the files of each kind, and a note for each kind that is over its limit. pibox chooses their names."""
    files: dict[str, list[Received]] = {kind: [] for kind in LIMITS}
    room, notes = dict(LIMITS), dict[str, str]()
    for number in range(FILE_LIMIT):
        if not (header := stream.readline(2**15)):
            return files, [*notes.values()]
        try:
            kind, size, *where = json.loads(header)
            fits = 0 <= int(size) <= room[kind]
        except (ValueError, TypeError, KeyError, OverflowError):
            break
        with open(folder / str(number) if fits else os.devnull, "wb") as file:
            left = int(size)
            while left > 0 and (block := stream.read(min(left, BLOCK))):
                left -= file.write(block)
        if fits:
            files[kind].append(Received(folder / str(number), "".join(map(str, where))))
            room[kind] -= int(size)
        else:
            notes[kind] = f"The run's {kind} is over the limit of {LIMITS[kind] >> 20:,} MiB."
    raise StepFailed("run", "The box sent too many files, or something that is no file.")


def _progress_in(files: list[Received]) -> Progress:
    try:
        return Progress.read(json.loads(files[0].file.read_bytes()))
    except (IndexError, ValueError, RecursionError):
        return Progress.read(None)


def _keep(records: Records, run: Run, files: dict[str, list[Received]]) -> None:
    with records.log_file(run, run.progress.phases).open("wb") as file:
        file.writelines(log.file.read_bytes() for log in files["log"])
    for number, transcript in enumerate(files["transcript"], 1):
        is_own = number == 1 and not (run.before and run.before.phase == course.CHECKS)
        name = "1" if is_own else f"{run.progress.phases}-{number}"  # its own has all earlier attempts in it
        records.transcripts(run).mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.move(transcript.file, records.transcripts(run) / f"{name}.jsonl")


def left_behind(work: Work, clone: str | None) -> list[LeftBehind]:
    """`clone` is the volume that still has the run's files."""
    git, found = ["git", "-C", work.path] if work.path else ["git"], []
    for each in work.left_files:
        what, why, flags = posixpath.join(work.path, each.path), WHY[each.why], []
        if each.path == MORE_PATHS:  # with --overlay, git deletes no file that the commit lacks
            what, why, flags = posixpath.join(work.path, "the rest"), "There are too many paths to list.", ["--overlay"]
        keep = f"It is too large to bring back{f' from the volume {clone}' if clone else ''}."
        if each.is_kept and work.left_commit:
            keep = _to_keep(*git, "restore", *flags, f"--source={work.left_commit[:12]}", "--", each.path)
        found.append(LeftBehind(what=what, why=f"{why} {keep}"))
    for name, commit in work.others.items():
        what, why, command = _other(name)
        where = f" in {work.path}" if work.path else ""
        found.append(LeftBehind(what=what + where, why=f"{why} {_to_keep(*git, *command, commit[:12])}"))
    return found


def _other(name: str) -> tuple[str, str, list[str]]:
    short, kind = name.split("/", 2)[-1], name.partition(" ")[0]
    if name.startswith("refs/heads/"):
        return f"the branch {short}", "It has commits that the result lacks.", ["branch", "--", short]
    if name.startswith("refs/tags/"):
        return f"the tag {short}", "A run makes no tag in your repository.", ["tag", "--", short]
    if kind in ("stash", "refs/stash"):
        return "a stash", "The agent did not apply it.", ["stash", "store"]
    if kind == "unfinished":
        return "the unfinished merge or rebase", "Its files may have conflict markers.", ["branch", "NAME"]
    return "a commit on no branch", "The agent made it on a detached HEAD.", ["branch", "NAME"]


def _to_keep(*command: str) -> str:
    return f"To keep it, run: {shlex.join(command)}"


def about_checks(changes: Sequence[Changed], checks: Sequence[str]) -> list[str]:
    notes = []
    for check in checks:
        words = {posixpath.normpath(word) for word in re.findall(r"[^\s'\"=:;|&<>()]+", check)}
        words |= {RECIPES[word] for word in words & RECIPES.keys()}
        suspects = (each for each in changes if each.change != "added" or each.path in RECIPES.values())
        if named := [each.path for each in suspects if each.path in words]:
            notes.append(f"The branch changes {_some(named)}, which the check `{check}` uses.")
    if deleted := [each.path for each in changes if each.change == "removed" and TESTS.search(each.path)]:
        notes.append(f"The branch deletes or moves tests: {_some(deleted)}.")
    return notes


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if paths[3:] else "")
