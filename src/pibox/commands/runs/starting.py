"""Starts a queued run on an engine."""

import logging
import threading
import time
from dataclasses import dataclass

from pibox.commands.lock import lock_and_build
from pibox.commands.mutex import machine_box_mutex
from pibox.commands.runs.parcel import Parcel
from pibox.commands.runs.records import Records, Run
from pibox.commands.runs.submitting import require_nothing_hidden, task_of, write_parcel
from pibox.core.drafts import scratch_folder
from pibox.core.errors import StepFailed
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.mounts import git_settings, workspace_mounts
from pibox.targets.container.run_box import RunBox, require_runnable
from pibox.targets.protocol import Build, MachineTarget
from pibox.targets.repository import Repository
from pibox_entry.runs import course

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
        start, build, box = (
            run.tip or run.order.base,
            image_of(project.engine, run) or self.build,
            box_of(project.workspace, run),
        )
        if project.hidden:
            require_nothing_hidden(project, Parcel(self.repository, run.order.base))
        log.info("Cloning %s%s", start[:8], " for the checks" if run.progress.phase == course.CHECKS else "")
        git = git_settings.for_box(project, workspace_mounts.plan_mounts(project))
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


def image_of(engine: Engine, run: Run) -> Build | None:
    """All runs of an order get one image, however long they are queued, unless it has been deleted."""
    return Build(*run.order.image) if run.order.image and engine.api.own_image(run.order.image[0]) else None


def starter_for(workspace: Workspace, ask: Ask, *, locked: bool, build: Build | None = None) -> Starter:
    with machine_box_mutex(workspace) as (target, _):
        if build:
            project = trust.approved_project(workspace, ask)
        else:
            project, build = lock_and_build(target, ask, locked=locked, to_start=False)
        require_runnable(project)
    return Starter(target, project, build, Repository.of(workspace))
