"""The commands on a box's home volume. Each makes a backup before it deletes anything."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from pibox.commands.lock import lock_and_build
from pibox.commands.turn import turn
from pibox.core import drafts, effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.image.build import current_image
from pibox.image.tools import tools_image
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.trust import approved_project
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, docker_cli, labels, owned
from pibox.targets.container import replacement
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import containers_on, find_box
from pibox.targets.container.services import containers as services
from pibox.targets.container.services import data as service_data
from pibox.targets.container.services import starting
from pibox.targets.container.sharing import stop_others
from pibox.targets.container.spec import ensure_volume
from pibox.targets.container.volume import archive, private
from pibox.targets.container.volume.backup import Backup, back_up, destination
from pibox.targets.container.volume.deletion import Deletion
from pibox.targets.container.volume.helper import Helper
from pibox.targets.container.volume.swap import HomeSwap, is_empty
from pibox.targets.container.volume.turn import volume_turn
from pibox.targets.protocol import Status

log = logging.getLogger(__name__)

UNCHANGED = "The home volume is unchanged."


@dataclass(frozen=True)
class Restored:
    volume: str
    members: int
    previous: Backup | None
    services: tuple[str, ...]  # whose data was restored


def _tar_helper(project: ApprovedProject) -> Helper:
    """Returns a helper on any image that is present, so that a backup needs no build and no network."""
    box = find_box(project.workspace)
    image = None if box else current_image(project)
    return Helper(box.image_id if box else image.id if image else tools_image(project), project.volume)


def backup(workspace: Workspace, ask: trust.Ask, to: str | None) -> tuple[str, Backup]:
    project = approved_project(workspace, ask)
    if workspace.holds(file := destination(project.volume, to)):
        log.warning("%s is in the workspace, and will contain your logins. Keep it out of version control.", file)
    _require_volume(project.volume)
    effects.untouched("the backup", "No backup was written.")
    helper = _tar_helper(project)
    drafts.delete_abandoned()
    # The box's turn keeps an `up` from starting a service while its data is being read.
    has_services = project.config.services or service_data.of_box(workspace.name)
    with turn(workspace) if has_services else nullcontext():
        with volume_turn(project.volume):
            _require_volume(project.volume)  # the command before this one may have deleted it
            file, data = destination(project.volume, to), service_data.of_box(workspace.name)
            service_data.require_unshared(workspace.name, data.values())
            with services.stopped(workspace.name, data) as restarted:
                made = back_up(helper, file, data)
                effects.report(Effect("the backup", f"The backup is in {made.file}."))
        starting.wait_again(project, restarted)
    return project.volume, made


def _require_volume(volume: str) -> None:
    if not docker_api.volume(volume):
        raise StepFailed("no-volume", f"There is no volume {volume} to back up.", f"`{advise('up')}` creates it.")


def restore_file(workspace: Workspace, ask: trust.Ask, file: Path, *, replacing: bool) -> Restored:
    with turn(workspace):
        project = approved_project(workspace, ask)
        volume = project.volume
        effects.untouched(HomeSwap.subject, UNCHANGED)
        docker_cli.require()
        contents = archive.check(file)
        helper = _tar_helper(project)
        with volume_turn(volume):
            ensure_volume(project)
            in_the_way = [
                each for name, each in service_data.of_box(workspace.name).items() if name in contents.services
            ]
            for each in () if replacing else (volume, *in_the_way):
                if not is_empty(replace(helper, volume=each)):
                    hint = "Nothing was changed. To back the volume up and then replace its contents, add --replace."
                    raise StepFailed("volume-not-empty", f"The volume {each} is not empty.", hint)
            service_data.require_unshared(workspace.name, in_the_way)
            stop_others(volume, own=None, beside=None)
            services.stop(workspace.name)
            data = {service: service_data.create(workspace.name, service) for service in contents.services}
            previous = _safety_backup(helper, volume, data)
            swap = HomeSwap(workspace.name, volume, helper.image, _path_of(previous), str(file.absolute()), data=data)
            with swap.running():
                swap.restore(contents, [name for name, each in project.config.services.items() if not each.image])
    return Restored(volume, contents.members, previous, contents.services)


@contextmanager
def fresh_home(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> Iterator[tuple[Status, Backup | None]]:
    """The command counts as interrupted until the block has ended. A second run then continues the first."""
    with turn(workspace) as (target, settled), ExitStack() as stack:
        swap = next((each for each in settled if isinstance(each, HomeSwap) and each.needs_repeating()), None)
        if swap:
            stack.enter_context(swap.running())
        effects.untouched(HomeSwap.subject, UNCHANGED)
        project, build = lock_and_build(target, ask, locked=locked)  # first, so that a failed build costs nothing
        if not swap or swap.volume != project.volume:
            with volume_turn(project.volume):
                box = find_box(workspace)
                ensure_volume(project)
                stop_others(project.volume, own=box, beside=None)
                _stop(workspace, box)
                previous = _safety_backup(Helper(build.id, project.volume), project.volume, {})
                swap = HomeSwap(workspace.name, project.volume, build.id, _path_of(previous), old_box=workspace.name)
                stack.enter_context(swap.running()).empty()
        yield target.activate(build, project, force=True).converged(), _backup_at(swap.backup)


def down_with_volumes(workspace: Workspace, ask: trust.Ask) -> tuple[Box | None, list[str], Backup | None]:
    """Returns the box and the volumes that were deleted, and the backup of the home volume."""
    with turn(workspace):
        box = find_box(workspace)
        helper = Helper(box.image_id, box.label("volume")) if box else _tar_helper(approved_project(workspace, ask))
        home, previous = str(helper.volume), None
        effects.untouched(HomeSwap.subject, UNCHANGED)
        with volume_turn(home):
            for each in (each for each in containers_on(home) if each.state == "stopped"):
                owned.remove_container(labels.HELPER, each.name)  # a stray helper, if that is what it is
            users = {services.box_of(each) or each.name for each in containers_on(home)}
            if others := sorted(users - {workspace.name}):
                hint = "Nothing was changed. Leave out --volume, or first remove those boxes. `pibox list` shows them."
                raise StepFailed("volume-busy", f"The volume {home} is also used by {', '.join(others)}.", hint)
            data = service_data.of_box(workspace.name)
            service_data.require_unshared(workspace.name, data.values(), also_by_stopped=True)
            if data or owned.has_volume(labels.WORKSPACE, home):  # only such a volume is deleted
                _stop(workspace, box)
                previous = _safety_backup(
                    helper if docker_api.volume(home) else replace(helper, volume=None), home, data
                )
            folders = private.of_workspace(workspace)
            volumes = [name for name in (home, *data.values(), *folders) if docker_api.volume(name)]
            deletion = Deletion(
                workspace.name, home, helper.image, _path_of(previous), folders, data_volumes=list(data.values())
            )
            with deletion.running():
                replacement.remove_box(workspace)
                deletion.record(is_due=True)
        kept = [name for name in volumes if docker_api.volume(name)]
    for name in kept:
        command = f"{docker_cli.program()} volume rm {name}"
        log.warning("The volume %s is kept, because it lacks pibox's label. To delete it, run: %s", name, command)
    return box, [name for name in volumes if name not in kept], previous


def _stop(workspace: Workspace, box: Box | None) -> None:
    if box and box.state != "stopped":
        effects.report(Effect("the box", "The box was stopped."))
        docker_api.stop(box)
    services.stop(workspace.name)


def _path_of(made: Backup | None) -> str | None:
    return str(made.file) if made else None


def _backup_at(path: str | None) -> Backup | None:
    return Backup(Path(path), os.path.getsize(path)) if path and os.path.exists(path) else None


def _safety_backup(helper: Helper, volume: str, data: Mapping[str, str]) -> Backup | None:
    """Backs up the volume and that data of services, and checks the file, which is about to be the only copy."""
    if all(is_empty(replace(helper, volume=each)) for each in (helper.volume, *data.values())):
        return None
    made = back_up(helper, destination(volume, None), data)
    archive.check(made.file)
    log.info("The %s backed up in %s", "volumes are" if data else "volume is", made.file)
    return made
