"""Turns a request into queued runs, and a run into the task that its box gets."""

import logging
import os
import time
from pathlib import Path, PurePosixPath
from typing import Any

from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import write_atomically
from pibox.core.paths import POD_WORKSPACE
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Records, Run, RunBatch
from pibox.features.runs.request import RunRequest, names_for
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.box.git import ignore_rule, private_rule
from pibox.targets.box.git_settings import GitSettings
from pibox.targets.box.repository import Repository
from pibox_entry.runs import course
from pibox_entry.runs.clone import Source
from pibox_entry.runs.folder import Task

log = logging.getLogger(__name__)

NAMES = ("settings.json", "mcp.json", "extensions", "skills", "prompts", "themes", "SYSTEM.md", "APPEND_SYSTEM.md")
NEED_TRUST = [*(f".pi/{name}" for name in NAMES), ".agents/skills"]
YES, NO = "--approve", "--no-approve"


def flags_for(
    project: ApprovedProject, repository: Repository, base: str, found: dict[str, Any], given: list[str], ask: Ask
) -> list[str]:
    """Returns what pi needs beside the `given` arguments. `found` is from pibox_entry.readers.logins."""
    if {YES, NO, "-a", "-na"} & {*given} or not (files := repository.files_at(base, NEED_TRUST)):
        return []
    folder = PurePosixPath(POD_WORKSPACE if project.workspace.cluster else project.workspace.folder)
    by_default = found.get("default_trust") or project.config.settings.get("defaultProjectTrust")
    if by_default in ("always", "never") or {*map(str, (folder, *folder.parents))} & {*found.get("decided", ())}:
        return []
    what, file = next(iter(files)).partition("/")[0], project.workspace.state / "pi-in-runs"
    if not file.exists():
        answer = ask(f"This project has its own {what}, with settings or code for pi. Should pi load it in runs?")
        if answer is None:
            message = f"This project has its own {what}, and pi has not been told whether to trust it."
            raise BadInput("usage", message, f"To load it, add `-- {YES}`. To go without it, add `-- {NO}`.")
        write_atomically(file, (YES if answer else NO).encode())
    if file.read_text() == YES:
        return [YES]
    log.info("pi will not load this project's %s, as you chose. To load it, add `-- %s`.", what, YES)
    return [NO]


class Submission:
    """Creating one refuses whatever can be refused before a build."""

    def __init__(self, workspace: Workspace, ask: Ask, request: RunRequest, earlier: Run | None = None) -> None:
        """`earlier` is the run to carry on, with its new record."""
        self.earlier = earlier
        project = approved_project(workspace, ask)
        self.workspace, self.request, self._ask = workspace, request, ask
        self.repository, self.records = Repository.of(workspace), Records(workspace)
        base = self.repository.commit_of(request.start or "HEAD")
        if not base and request.start:
            raise BadInput("no-commit", f"--from names {request.start}, which is no branch, tag or commit here.")
        if not base:
            message = f"A run starts from the last commit, and the repository in {workspace.root} has none yet."
            raise BadInput("no-commit", message, "Commit your files first.")
        self.base, self.parcel = base, Parcel(self.repository, base)
        if not earlier:
            self._names()
        self.parcel.require_complete(is_confined=project.config.is_confined)

    def decide_project_trust(self, project: ApprovedProject, found: dict[str, Any]) -> None:
        given = self.request.pi_arguments
        flags = flags_for(project, self.repository, self.base, found, given, self._ask)
        self.request = self.request._replace(pi_arguments=[*flags, *given])

    def _names(self) -> list[str]:
        if "pibox" in (branches := self.repository.branches()):
            message = "A run's branch is pibox/NAME, which git does not allow beside your branch pibox."
            raise BadInput("name-taken", message, "Rename that branch.")
        branches |= {each for part in self.parcel.parts[1:] for each in part.repository.branches() if "/" in each}
        taken = {*(each.split("/")[1].lower() for each in branches), *(run.name for run in self.records.all())}
        return names_for(self.request, taken)

    def queue(self, order_id: str, **place: Any) -> list[Run]:
        """`place` has the fields of the order that depend on where it runs."""
        uncommitted = [] if self.request.start else self.repository.without_uncommitted(self.base, "The run's clone")
        for sentence in (*uncommitted, *self.parcel.warnings()):
            log.warning("%s", sentence)
        host = self.workspace.remote.host if self.workspace.remote else None
        order = RunBatch(**self.request._asdict(), id=order_id, base=self.base, host=host, **place)
        if self.earlier:
            return [self._queue_again(self.earlier, order)]
        with self.records.counting():
            named = enumerate(zip(self._names(), self.request.prompts, strict=True))
            return [
                self.records.save(Run(name=name, prompt=prompt, order=order, index=index, created=time.time()))
                for index, (name, prompt) in named
            ]

    def _queue_again(self, run: Run, order: RunBatch) -> Run:
        with self.records.mutex(run.name):
            if not (now := self.records.require(run.name)).is_settled or now.order.id != run.order.id:
                raise StepFailed("busy", f"Another command has just carried on the run {run.name}.")
            self.records.stop_file(run).unlink(missing_ok=True)
            changes = {"order": order.model_copy(update={"base": run.order.base}), "index": 0, "is_settled": False}
            changes |= {"first_order": run.first_order or run.order.id, "start": self.base}
            return self.records.advance(run.model_copy(update=changes))


def write_parcel(parcel: Parcel, file: Path, records: Records, run: Run | None) -> list[Source]:
    if not (run and run.progress.phase == course.AGENT):
        return parcel.write(file)
    return parcel.write(file, run.progress.work, records.transcripts(run) / "1.jsonl")


def require_nothing_hidden(project: ApprovedProject, parcel: Parcel) -> None:
    for path, repository, commit in parcel.parts:
        start = f"{path}/" if path else ""
        inside = [each.removeprefix(start) for each in project.hidden if each.startswith(start)]
        if inside and (found := repository.files_at(commit, inside)):
            message = (
                f"{start}{next(iter(found))} is hidden, but the commit {commit[:8]} has it, so a run would see it."
            )
            raise BadInput("config", message, "Commit its removal from git first.")


def task_of(
    run: Run, project: ApprovedProject, repository: Repository, git: GitSettings, sources: list[Source]
) -> Task:
    return Task(
        **run.order.model_dump(include={"base", "pi_arguments", "checks", "timeout", "max_cost", "retries", "reset"}),
        record=run.progress.model_dump(),
        branch=run.branch,
        prompt=run.prompt,
        ignored=_ignored(project, repository, git),
        sources=sources,
        author=repository.author(),
    )


def _ignored(project: ApprovedProject, repository: Repository, git: GitSettings) -> list[str]:
    """Returns the user's own ignore rules, and the paths that belong in no commit."""
    folder, targets = project.workspace.folder, (PurePosixPath(mount.target) for _, mount in project.mounts)
    mounted = [str(target.relative_to(folder)) for target in targets if target.is_relative_to(folder)]
    rules = [*os.fsdecode(git.files.get("core.excludesfile", b"")).splitlines(), *repository.own_lines("info/exclude")]
    return [*rules, *map(private_rule, project.config.box.private), *map(ignore_rule, (*project.hidden, *mounted))]
