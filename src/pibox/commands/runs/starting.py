"""Starts a queued run."""

import logging
import os
import re
import threading
import time
from dataclasses import dataclass
from pathlib import PurePosixPath

from pibox.commands.runs.records import Records, Run
from pibox.commands.runs.repository import Repository
from pibox.core.drafts import scratch_folder
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.targets.container.mounts import git_settings, workspace_mounts
from pibox.targets.container.run_box import RunBox
from pibox.targets.protocol import Build, Target
from pibox_entry.runs.folder import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Starter:
    target: Target
    project: ApprovedProject
    build: Build
    repository: Repository

    def start(self, records: Records, run: Run, given_up: threading.Event) -> Run:
        """The caller has the run's turn. Until `launched` is saved, there is no work that could be lost."""
        box = RunBox(self.project.workspace, run.box)
        log.info("Cloning %s", run.order.base[:8])
        with scratch_folder("run") as folder:
            self.repository.pack(run.order.base, folder / "pack")
            box.fill(self.project, self.build, self._task(run), folder / "pack")
        with box.started(self.project.with_run_budget(run.order.max_cost), self.build):
            if given_up.is_set() or records.stop_file(run).exists():
                raise StepFailed("stopped", "It was stopped.")
            is_sealed = self.project.config.seal is not None
            return records.save(run, launched=time.time(), image=self.build.id, is_sealed=is_sealed)

    def _task(self, run: Run) -> Task:
        order, repository = run.order, self.repository
        return Task(
            branch=run.branch,
            base=order.base,
            prompt=run.prompt,
            pi_arguments=order.pi_arguments,
            checks=order.checks,
            timeout=order.timeout,
            max_cost=order.max_cost,
            ignored=self._ignored(),
            shallow=repository.own_lines("shallow"),
            author=repository.author(),
        )

    def _ignored(self) -> list[str]:
        """Returns the user's own ignore rules, and the paths that belong in no commit."""
        project, folder = self.project, self.project.workspace.folder
        users = git_settings.for_box(project, workspace_mounts.plan_mounts(project)).files.get("core.excludesfile", b"")
        targets = (PurePosixPath(mount.target) for _, mount in project.mounts)
        mounted = [str(target.relative_to(folder)) for target in targets if target.is_relative_to(folder)]
        paths = (*project.config.box.private, *project.hidden, *mounted)
        rules = [*os.fsdecode(users).splitlines(), *self.repository.own_lines("info/exclude")]
        return [*rules, *("/" + re.sub(r"[\\\[ *?]", r"\\\g<0>", path) for path in paths)]
