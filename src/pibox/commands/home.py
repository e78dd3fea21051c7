"""The commands on a box's home volume. Each makes a backup before it deletes anything."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pibox.commands.lock import lock_and_build
from pibox.core.advice import advise
from pibox.core.errors import PiboxError, StepFailed
from pibox.image.build import current_image
from pibox.image.tools import tools_image
from pibox.project import trust
from pibox.project.config.project import Project
from pibox.project.lock.pinning import workspace_mutex
from pibox.project.trust import approved_project
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, docker_cli, labels, owned
from pibox.targets.container import replacement
from pibox.targets.container.box import Box, converge
from pibox.targets.container.lookup import containers_on, find_box
from pibox.targets.container.sharing import claimed
from pibox.targets.container.spec import ensure_volume
from pibox.targets.container.volume import archive, importing, restore
from pibox.targets.container.volume.backup import Backup, back_up, destination
from pibox.targets.container.volume.helper import Helper
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Report, Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Restored:
    volume: str
    members: int
    previous: Backup | None


def _tar_helper(project: Project) -> Helper:
    """Returns a helper on any image that is present, so that a backup needs no build and no network."""
    box = find_box(project.workspace)
    image = None if box else current_image(project)
    return Helper(box.image_id if box else image.id if image else tools_image(project), project.volume)


def backup(workspace: Workspace, ask: trust.Ask, to: str | None) -> tuple[str, Backup]:
    project = approved_project(workspace, ask)
    file = destination(project.volume, to)
    if not docker_api.volume(project.volume):
        raise StepFailed(
            "no-volume", f"There is no volume {project.volume} to back up.", f"`{advise('up')}` creates it."
        )
    if workspace.holds(file):
        log.warning("%s is in the workspace, and will contain your logins. Keep it out of version control.", file)
    return project.volume, back_up(_tar_helper(project), file)


def restore_file(workspace: Workspace, ask: trust.Ask, file: Path, *, replacing: bool) -> Restored:
    with workspace_mutex(workspace):
        project = approved_project(workspace, ask)
        docker_cli.require()
        contents = archive.check(file)
        helper = _tar_helper(project)
        ensure_volume(project)
        if not replacing and not restore.is_empty(helper):
            hint = "Nothing was changed. To back the volume up and then replace its contents, add --replace."
            raise StepFailed("volume-not-empty", f"The volume {project.volume} is not empty.", hint)
        with claimed(project.volume, own=None, beside=None):
            previous = _safety_backup(helper, project.volume)
            restore.fill(helper, file, contents)
    return Restored(project.volume, contents.members, previous)


def fresh_home(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> tuple[Status, Backup | None]:
    with workspace_mutex(workspace):
        target, project = target_of(workspace), approved_project(workspace, ask)
        target.prepare(project)
        build = lock_and_build(target, project, locked=locked)  # first, so that a failed build costs nothing
        helper, box = Helper(build.id, project.volume), find_box(workspace)
        ensure_volume(project)
        with claimed(project.volume, own=box, beside=None):
            if box:
                docker_api.stop(box)
            previous = _safety_backup(helper, project.volume)
            restore.empty(helper)
        try:
            replacement.remove_container(workspace.name)
            return target.activate(build, project, force=True).converged(), previous
        except PiboxError as error:
            if previous:
                error.hint += (
                    f" The volume was emptied. To restore it, run: {advise('restore', str(previous.file), '--replace')}"
                )
            raise


def down_with_volumes(workspace: Workspace, ask: trust.Ask) -> tuple[Box | None, list[str], Backup | None]:
    """Returns the box and the volumes that were deleted, and the backup of the home volume."""
    with workspace_mutex(workspace):
        box = find_box(workspace)
        helper = Helper(box.image_id, box.label("volume")) if box else _tar_helper(approved_project(workspace, ask))
        home = str(helper.volume)
        if others := [each.name for each in containers_on(home) if each.name != workspace.name]:
            hint = "Nothing was changed. Leave out --volume, or first remove those boxes. `pibox list` shows them."
            raise StepFailed("volume-busy", f"The volume {home} is also used by {', '.join(others)}.", hint)
        previous = None
        if is_own := owned.has_volume(labels.WORKSPACE, home):
            if box:
                docker_api.stop(box)
            previous = _safety_backup(helper, home)
        replacement.remove_box(workspace)
        private = _unused_private_volumes(workspace)
        deleted = [home] if is_own and owned.remove_volume(labels.WORKSPACE, home) else []  # never without the backup
        deleted += [name for name in private if owned.remove_volume(labels.PRIVATE, name)]
        for name in (home, *private):
            if name not in deleted and docker_api.volume(name):
                command = f"{docker_cli.program()} volume rm {name}"
                log.warning(
                    "The volume %s is kept, because it lacks pibox's label. To delete it, run: %s", name, command
                )
    return box, deleted, previous


def _unused_private_volumes(workspace: Workspace) -> list[str]:
    """Returns this box's volumes for box.private, and those that the workspace's other boxes have left behind."""
    candidates = sorted(
        each.name
        for each in docker_api.volumes()
        if re.fullmatch(r"pibox-.+-private-[0-9a-f]{8}", each.name)
        and (
            each.labels.get(labels.PRIVATE) == str(workspace.main_folder)
            or each.name.startswith(f"{workspace.name}-private-")
        )
    )
    return [name for name in candidates if not containers_on(name)]


def _safety_backup(helper: Helper, volume: str) -> Backup | None:
    """Backs the volume up and checks the file, because that is about to be the only copy."""
    if restore.is_empty(helper):
        return None
    made = back_up(helper, destination(volume, None))
    archive.check(made.file)
    log.info("The volume is backed up in %s", made.file)
    return made


def import_from(workspace: Workspace, ask: trust.Ask, source: str, maps: list[str], *, dry_run: bool) -> dict[str, Any]:
    pairs = importing.parse_map(maps)
    with workspace_mutex(workspace):
        project = approved_project(workspace, ask)
        origin = importing.locate(source, project.volume)
        helper = Helper(tools_image(project), project.volume, env=project.config.box.env)
        if dry_run and not docker_api.volume(project.volume):
            helper = replace(helper, volume=None)
        else:
            ensure_volume(project)
        outcome = importing.copy_in(helper, origin, pairs, workspace, dry_run=dry_run)
        box = find_box(workspace)
        # The import may have brought another copy of a vendored package.
        report = converge(box) if box and box.running and not dry_run else Report()
    return {**outcome, "notes": report.notes, "problems": [*outcome["problems"], *report.problems]}
