"""`backup`, `restore` and `recreate --fresh-home`."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from pibox.commands.lock import lock_and_build
from pibox.commands.mutex import box_mutex
from pibox.core import drafts, effects
from pibox.project.trust import Ask, approved_project, last_approved
from pibox.project.workspace import Workspace
from pibox.targets.backups.writing import destination
from pibox.targets.container.volume.storage import VolumeStorage, empty_home
from pibox.targets.container.volume.swap import HomeSwap
from pibox.targets.protocol import Status
from pibox.targets.storage import UNCHANGED, Backup, Restored, Storage

log = logging.getLogger(__name__)


def storage_of(workspace: Workspace) -> Storage:
    if workspace.cluster:
        from pibox.targets.pod.storage import ClaimStorage

        return ClaimStorage(workspace)
    return VolumeStorage(workspace)


def backup(workspace: Workspace, to: str | None) -> tuple[str, Backup]:
    """Returns the home volume's name, and the backup. It is needed most when the agent has just broken the config."""
    project, storage = last_approved(workspace), storage_of(workspace)
    volume = storage.home(project)
    if workspace.holds(destination(workspace.machine, volume, to)):
        log.warning("The backup goes into the workspace, and has your logins. Keep it out of version control.")
    effects.untouched("the backup", "No backup was written.")
    drafts.delete_abandoned()
    with box_mutex(workspace) if storage.backup_needs_mutex(project) else nullcontext():
        return volume, storage.back_up(project, to)


def restore_file(workspace: Workspace, ask: Ask, file: Path, *, replacing: bool) -> Restored:
    with box_mutex(workspace):
        project = approved_project(workspace, ask)
        return storage_of(workspace).restore(project, file, replacing=replacing)


@contextmanager
def fresh_home(workspace: Workspace, ask: Ask, *, locked: bool) -> Iterator[tuple[Status, Backup | None]]:
    """The command counts as interrupted until the block has ended. A second run then continues the first."""
    with box_mutex(workspace) as (target, settled), ExitStack() as stack:
        swap = next((each for each in settled if isinstance(each, HomeSwap) and each.needs_repeating()), None)
        if swap:
            stack.enter_context(swap.running(workspace.engine))
        effects.untouched(HomeSwap.subject, UNCHANGED)
        project, build = lock_and_build(target, ask, locked=locked)  # first, so that a failed build costs nothing
        if not swap or swap.volume != project.volume:
            swap = empty_home(project, build.id, stack)
        yield target.activate(build, project, force=True).converged(), _backup_at(swap.backup)


def _backup_at(path: str | None) -> Backup | None:
    return Backup(Path(path), os.path.getsize(path)) if path and os.path.exists(path) else None
