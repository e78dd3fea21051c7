"""`lock` and `build`, and the steps that other commands share with them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibox.commands.turn import pins_turn, turn
from pibox.core import effects
from pibox.core.errors import BadInput, PiboxError
from pibox.project import file_changes
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.pinning import LockOptions, Pinning, pins_named
from pibox.project.lock.update import outdated
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, Target


@contextmanager
def before_switching() -> Iterator[None]:
    """Tells the user, if a step inside it fails or is interrupted, that what they had still works."""
    effects.untouched(file_changes.SUBJECT, "pibox.lock is unchanged.")
    effects.untouched("the box", "Your working pi is untouched.")
    try:
        yield
    except PiboxError as error:
        if not isinstance(error, BadInput):
            error.hint = f"pibox.lock and your working pi are untouched. {error.hint}".strip()
        raise


def lock(workspace: Workspace, ask: Ask, *, locked: bool, update: bool, only: list[str]) -> tuple[Pinning, list[Path]]:
    """Returns the pins, and the lock files that were written."""
    with turn(workspace) as (target, _), pins_turn(workspace):
        project = approved_project(workspace, ask)
        moving = pins_named(project, only) if update or only else []
        with before_switching():
            pinning = target.resolve(project, LockOptions(locked, moving, whole=True))
        return pinning, pinning.save()


def build(workspace: Workspace, ask: Ask, *, locked: bool) -> Build:
    with turn(workspace) as (target, _):
        return lock_and_build(target, ask, locked=locked, to_start=False)[1]


def lock_and_build(target: Target, ask: Ask, *, locked: bool, to_start: bool = True) -> tuple[ApprovedProject, Build]:
    """Loads the config, and returns it with its build. The lock is written only after the build has passed."""
    with _project_to_build(target.workspace, ask) as project:
        if to_start:
            target.prepare(project)
        with before_switching():
            pinning = target.resolve(project, LockOptions(locked))
            built = target.build(pinning)
        pinning.save()
    return project, built


@contextmanager
def _project_to_build(workspace: Workspace, ask: Ask) -> Iterator[ApprovedProject]:
    """If the lock needs writing, one of several hosts does so. The others wait, and then build side by side."""
    project = approved_project(workspace, ask)
    with ExitStack() as writing:
        if outdated(project, current_lock(project)):
            writing.enter_context(pins_turn(workspace))
            project = approved_project(workspace, ask)
            if not outdated(project, current_lock(project)):
                writing.close()
        yield project
