"""`status` and `up --dry-run`. Neither changes anything."""

from pibox.config.project import load_project
from pibox.kinds import target_of
from pibox.lock.pair import current_lock
from pibox.lock.update import outdated
from pibox.pinning import require_current
from pibox.target import Status
from pibox.trust import Ask, approved_project
from pibox.workspace import Workspace


def status(workspace: Workspace) -> Status:
    return target_of(workspace).status(load_project(workspace))


def plan(workspace: Workspace, ask: Ask, *, locked: bool) -> Status:
    target, project = target_of(workspace), approved_project(workspace, ask)
    target.prepare(project, dry_run=True)
    if locked:
        require_current(project)
    planned, unlocked = target.status(project, plan=True), outdated(project, current_lock(project))
    return planned._replace(steps=[f"lock {', '.join(unlocked)}", *planned.steps]) if unlocked else planned
