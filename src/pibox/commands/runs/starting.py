"""Starts a queued run on an engine."""

import logging
import threading
import time
from dataclasses import dataclass

from pibox.commands.lock import lock_and_build
from pibox.commands.mutex import machine_box_mutex
from pibox.commands.runs.records import Records, Run
from pibox.commands.runs.submitting import require_feature, require_nothing_hidden, task_of
from pibox.core.drafts import scratch_folder
from pibox.core.errors import StepFailed
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.targets.container.mounts import git_settings, workspace_mounts
from pibox.targets.container.run_box import RunBox, require_runnable
from pibox.targets.protocol import Build, MachineTarget
from pibox.targets.repository import Repository

log = logging.getLogger(__name__)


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
        require_nothing_hidden(project, self.repository, run.order.base)
        box = RunBox(project.workspace, run.box)
        log.info("Cloning %s", run.order.base[:8])
        git = git_settings.for_box(project, workspace_mounts.plan_mounts(project))
        with scratch_folder("run") as folder:
            self.repository.pack(run.order.base, folder / "pack")
            box.fill(project, self.build, task_of(run, project, self.repository, git), folder / "pack")
        with box.started(project.with_run_budget(run.order.max_cost), self.build):
            if given_up.is_set() or records.stop_file(run).exists():
                raise StepFailed("stopped", "It was stopped.")
            is_sealed = project.config.seal is not None
            return records.save(run, launched=time.time(), image=self.build.id, is_sealed=is_sealed)


def starter_for(workspace: Workspace, ask: Ask, repository: Repository, *, locked: bool = False) -> Starter:
    with machine_box_mutex(workspace) as (target, _):
        project, build = lock_and_build(target, ask, locked=locked, to_start=False)
        require_feature(project, build, "runs")
        require_runnable(project)
    if project.config.is_confined:
        repository.require_self_contained()
    return Starter(target, project, build, repository)
