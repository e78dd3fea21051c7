"""Turns a request into queued runs, and a run into the task that its box gets."""

import logging
import os
import time
from pathlib import PurePosixPath

from pibox.commands.runs.records import Job, Order, Records, Run
from pibox.commands.runs.request import Request, names_for
from pibox.core.errors import BadInput, StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, labels
from pibox.targets.container.mounts.git import ignore_rule
from pibox.targets.container.mounts.git_settings import GitSettings
from pibox.targets.protocol import Build
from pibox.targets.repository import Repository
from pibox_entry.runs.folder import Task

log = logging.getLogger(__name__)


class Submission:
    """Creating one refuses whatever can be refused before a build."""

    def __init__(self, workspace: Workspace, ask: Ask, request: Request) -> None:
        approved_project(workspace, ask)
        self.workspace, self.request = workspace, request
        self.repository, self.records = Repository(workspace), Records(workspace)
        if not (base := self.repository.commit_of("HEAD")):
            message = f"A run starts from the last commit, and the repository in {workspace.root} has none yet."
            raise BadInput("no-commit", message, "Commit your files first.")
        self.base = base
        self._names()

    def _names(self) -> list[str]:
        if "pibox" in (branches := self.repository.branches()):
            message = "A run's branch is pibox/NAME, which git does not allow beside your branch pibox."
            raise BadInput("name-taken", message, "Rename that branch.")
        taken = {*(each.split("/")[1].lower() for each in branches), *(run.name for run in self.records.all())}
        return names_for(self.request, taken)

    def queue(self, order_id: str, *, engine: str = "", job: Job | None = None) -> list[Run]:
        for sentence in self.repository.left_out_of_a_clone(self.base, "The run's clone"):
            log.warning("%s", sentence)
        host = self.workspace.remote.host if self.workspace.remote else None
        order = Order(**self.request._asdict(), id=order_id, base=self.base, host=host, engine=engine, job=job)
        with self.records.counting():
            named = enumerate(zip(self._names(), self.request.prompts, strict=True))
            return [
                self.records.save(Run(name=name, prompt=prompt, order=order, index=index, created=time.time()))
                for index, (name, prompt) in named
            ]


def require_nothing_hidden(project: ApprovedProject, repository: Repository, base: str) -> None:
    if project.hidden and (found := repository.files_at(base, project.hidden)):
        message = f"{next(iter(found))} is hidden, but the last commit has it, so the run's clone would show it."
        raise BadInput("config", message, "Commit its removal from git first.")


def require_feature(project: ApprovedProject, build: Build, feature: str) -> None:
    image = docker_api.image(build.id)
    if image and feature not in image.labels.get(labels.FEATURES, "").split():
        message = f"The image {project.config.image.from_} is from an older pibox, and cannot carry out this run."
        raise StepFailed("image-differs", message, "Push a new one with `pibox build --push`.")


def task_of(run: Run, project: ApprovedProject, repository: Repository, git: GitSettings) -> Task:
    return Task(
        **run.order.model_dump(include={"base", "pi_arguments", "checks", "timeout", "max_cost"}),
        branch=run.branch,
        prompt=run.prompt,
        ignored=_ignored(project, repository, git),
        shallow=repository.own_lines("shallow"),
        author=repository.author(),
    )


def _ignored(project: ApprovedProject, repository: Repository, git: GitSettings) -> list[str]:
    """Returns the user's own ignore rules, and the paths that belong in no commit."""
    folder, targets = project.workspace.folder, (PurePosixPath(mount.target) for _, mount in project.mounts)
    mounted = [str(target.relative_to(folder)) for target in targets if target.is_relative_to(folder)]
    rules = [*os.fsdecode(git.files.get("core.excludesfile", b"")).splitlines(), *repository.own_lines("info/exclude")]
    return [*rules, *map(ignore_rule, (*project.config.box.private, *project.hidden, *mounted))]
