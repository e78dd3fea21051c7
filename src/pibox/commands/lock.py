"""`lock` and `build`, and the steps that other commands share with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibox.core.errors import BadInput, PiboxError
from pibox.project.config.project import Project
from pibox.project.lock.pinning import LockOptions, Pinning, lock_file_mutex, pins_named, workspace_mutex
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Build, Target


@contextmanager
def before_switching() -> Iterator[None]:
    """Tells the user, if a step inside it fails, that what they had still works."""
    try:
        yield
    except PiboxError as error:
        if not isinstance(error, BadInput):
            error.hint = f"pibox.lock and your working pi are untouched. {error.hint}".strip()
        raise


def lock(workspace: Workspace, ask: Ask, *, locked: bool, update: bool, only: list[str]) -> tuple[Pinning, list[Path]]:
    """Returns the pins, and the lock files that were written."""
    with workspace_mutex(workspace):
        project = approved_project(workspace, ask)
        moving = pins_named(project, only) if update or only else []
        with lock_file_mutex(project, moving=bool(moving)), before_switching():
            pinning = target_of(workspace).resolve(project, LockOptions(locked, moving, whole=True))
            return pinning, pinning.save()


def build(workspace: Workspace, ask: Ask, *, locked: bool) -> Build:
    with workspace_mutex(workspace):
        return lock_and_build(target_of(workspace), approved_project(workspace, ask), locked=locked)


def lock_and_build(target: Target, project: Project, *, locked: bool) -> Build:
    """Writes the lock only after the build has passed its checks."""
    with lock_file_mutex(project):
        with before_switching():
            pinning = target.resolve(project, LockOptions(locked))
            built = target.build(pinning)
        pinning.save()
    return built
