"""`backup`, `restore` and `recreate --fresh-home`."""

import logging
from contextlib import nullcontext
from pathlib import Path

from pibox.command.mutex import box_mutex
from pibox.core import effects, files
from pibox.features.data.on_engine.volumes import VolumeStorage
from pibox.features.data.storage import Restored, Storage
from pibox.project.trust import Ask, approved_project, last_approved
from pibox.project.workspace import Workspace
from pibox.targets.box.backup import Backup, destination

log = logging.getLogger(__name__)


def storage_of(workspace: Workspace) -> Storage:
    if workspace.cluster:
        from pibox.features.data.on_cluster import ClaimStorage

        return ClaimStorage(workspace)
    return VolumeStorage(workspace)


def backup(workspace: Workspace, to: str | None) -> tuple[str, Backup]:
    """Returns the home volume's name, and the backup. It is needed most when the agent has just broken the config."""
    project, storage = last_approved(workspace), storage_of(workspace)
    volume = storage.home(project)
    if workspace.holds(destination(workspace.machine, volume, to)):
        log.warning("The backup goes into the workspace, and has your logins. Keep it out of version control.")
    effects.untouched("the backup", "No backup was written.")
    files.delete_abandoned()
    with box_mutex(workspace) if storage.backup_needs_mutex(project) else nullcontext():
        return volume, storage.back_up(project, to)


def restore_file(workspace: Workspace, ask: Ask, file: Path, *, replacing: bool) -> Restored:
    with box_mutex(workspace):
        project = approved_project(workspace, ask)
        return storage_of(workspace).restore(project, file, replacing=replacing)
