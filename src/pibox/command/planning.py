"""The --dry-run of `up` and `setup`."""

from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.pinning import require_current
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Status


def plan(workspace: Workspace, ask: Ask, *, locked: bool) -> Status:
    target, project = target_of(workspace), approved_project(workspace, ask)
    target.prepare(project, dry_run=True)
    if locked:
        require_current(project)
    planned, unlocked = target.status(project, plan=True), outdated(project, current_lock(project))
    return planned._replace(steps=[f"lock {', '.join(unlocked)}", *planned.steps]) if unlocked else planned
