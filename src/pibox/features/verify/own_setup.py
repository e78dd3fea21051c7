"""A turn on a throwaway copy of the user's own set-up, for `verify --turn`, `cost` and `upgrade`."""

from pibox.core.advice import advise
from pibox.core.errors import NotRunning
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.project.lock.pair import current_lock
from pibox.targets.protocol import Build, MachineTarget
from pibox.verify.probe import TurnPlan
from pibox.verify.runner import VerifyReport, run_turn


def turn_on_own_setup(target: MachineTarget, project: ApprovedProject, plan: TurnPlan) -> VerifyReport:
    """Uses the build that is in use."""
    build, _ = target.current(project)
    if not build:
        raise NotRunning("box-absent", "pi has not been set up for this config yet.", f"Run: {advise('up')}")
    return turn_with(build, target, project, current_lock(project), plan)


def turn_with(
    build: Build, target: MachineTarget, project: ApprovedProject, lock: Lock | None, plan: TurnPlan
) -> VerifyReport:
    with target.throwaway(build, project) as subject:
        return run_turn(subject, project, lock, plan)
