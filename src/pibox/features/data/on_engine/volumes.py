"""Backs up, restores and deletes a container's volumes. Each backs them up before it deletes anything."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from pibox.command.building import lock_and_build
from pibox.command.mutex import box_mutex
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.features.data.storage import Removed, Restored
from pibox.image.build import current_image
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.targets.box import archive, backup
from pibox.targets.box.backup import UNCHANGED, Backup, destination
from pibox.targets.container import keeper, private, replacement, services, spending, writers
from pibox.targets.container.box import Box
from pibox.targets.container.helper import Helper
from pibox.targets.container.lookup import box_names, containers_on, find_box, similar_box, work_in
from pibox.targets.container.spec import ensure_volume
from pibox.targets.container.volume import Deletion, HomeSwap, stop_others, volume_mutex
from pibox.targets.protocol import Status

log = logging.getLogger(__name__)


class VolumeStorage:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def home(self, project: ApprovedProject) -> str:
        return project.volume

    def backup_needs_mutex(self, project: ApprovedProject) -> bool:
        """The mutex keeps an `up` from starting a service while its data is being read."""
        return bool(project.config.services or services.data_volumes(project.engine, self.workspace.name))

    def back_up(self, project: ApprovedProject, to: str | None) -> Backup:
        _require_volume(project.engine, project.volume)
        box, helper = self.workspace.name, _tar_helper(project)
        with volume_mutex(project.engine, project.volume):
            _require_volume(project.engine, project.volume)  # the command before this one may have deleted it
            file, data = destination(project.machine, project.volume, to), services.data_volumes(project.engine, box)
            services.require_unshared(project.engine, box, data.values())
            with writers.stopped(
                project, [each for name, each in services.of_box(project.engine, box).items() if name in data]
            ):
                made = backup.back_up(_source(replace(helper, data=data)), file)
                effects.report(Effect("the backup", f"The backup is in {made.file}."))
        return made

    def restore(self, project: ApprovedProject, file: Path, *, replacing: bool) -> Restored:
        workspace, volume = self.workspace, project.volume
        effects.untouched(HomeSwap.subject, UNCHANGED)
        project.engine.require()
        contents = archive.check(file)
        if contents.has_workspace:
            command = shlex.join(["tar", "-xf", str(file), archive.WORKSPACE_PART])
            log.warning("The backup also has a pod's workspace, which is left out here. To unpack it, run: %s", command)
        helper = _tar_helper(project)
        with volume_mutex(project.engine, volume):
            ensure_volume(project)
            of_box = services.data_volumes(project.engine, workspace.name)
            in_the_way = {name: each for name, each in of_box.items() if name in contents.services}
            if not replacing and (full := _volumes_with_files(replace(helper, data=in_the_way))):
                hint = "To back the volume up and then replace its contents, add --replace."
                raise StepFailed("volume-not-empty", f"The volume {full[0]} is not empty.", hint, unchanged=True)
            services.require_unshared(project.engine, workspace.name, in_the_way.values())
            stop_others(project.engine, volume, own=None, beside=None, stop_services=partial(_stop_services, project))
            _stop_services(project, workspace.name)
            data = {
                service: services.create_data_volume(project.engine, workspace.name, service)
                for service in contents.services
            }
            previous = _safety_backup(helper, volume, data)
            swap = HomeSwap(workspace.name, volume, helper.image, _path_of(previous), str(file.absolute()), data=data)
            with swap.running(project.engine):
                swap.restore(contents, [name for name, each in project.config.services.items() if not each.image])
        return Restored(volume, contents.members, previous, contents.services)

    def work(self) -> list[str]:
        return work_in(box) if (box := find_box(self.workspace)) else []

    def remove_box(self, project: ApprovedProject, *, with_private: bool) -> Removed:
        workspace, failure = self.workspace, None
        if (box := find_box(workspace)) and (work := work_in(box)):
            log.warning("Ending what runs in the box: %s", ", ".join(command[:60] for command in work[:5]))
        try:
            _stop(project, box)
        except StepFailed as error:
            if error.code != "service-killed":
                raise
            failure = error
        replacement.remove_box(workspace)
        if not box and workspace.box and (near := similar_box(workspace)):
            log.info("If you meant the box %s, run: %s", near, advise("down").for_box(near))
        deleted = private.remove_unused(project.engine, private.of_box(workspace)) if with_private else []
        deleted += private.remove_orphans(workspace)
        data = {
            f"The data of the service {name}": each
            for name, each in services.data_volumes(project.engine, workspace.name).items()
        }
        name, home = (box.name, box.label("volume")) if box else (None, "")
        return Removed(name, deleted, home, data, has_private_folders=bool(private.of_box(workspace)), failure=failure)

    def remove_with_volumes(self, project: ApprovedProject) -> Removed:
        workspace = self.workspace
        box = find_box(workspace)
        helper = replace(_tar_helper(project), volume=box.label("volume") if box else project.volume)
        home, previous = str(helper.volume), None
        effects.untouched(HomeSwap.subject, UNCHANGED)
        with volume_mutex(project.engine, home):
            for each in (each for each in containers_on(project.engine, home) if each.state == "stopped"):
                owned.remove_container(
                    project.engine, labels.HELPER, each.name
                )  # a stray helper, if that is what it is
            users = {services.box_of(each) or each.name for each in containers_on(project.engine, home)}
            if others := sorted(users - {workspace.name}):
                own = [box for box in (None, *box_names(workspace)) if workspace._replace(box=box).name in others]
                commands = "; ".join(str(advise("down").for_box(box)) for box in own)
                how = f" with: {commands}" if len(own) == len(others) else ". `pibox list` shows them."
                hint = f"Leave out --volume, or first remove those boxes{how}"
                raise StepFailed(
                    "volume-busy", f"The volume {home} is also used by {', '.join(others)}.", hint, unchanged=True
                )
            data = services.data_volumes(project.engine, workspace.name)
            services.require_unshared(project.engine, workspace.name, data.values(), also_by_stopped=True)
            if data or owned.has_volume(project.engine, labels.WORKSPACE, home):  # only such a volume is deleted
                _stop(project, box)
                previous = _safety_backup(
                    helper if project.engine.api.volume(home) else replace(helper, volume=None), home, data
                )
            folders = private.of_workspace(workspace)
            volumes = [name for name in (home, *data.values(), *folders) if project.engine.api.volume(name)]
            deletion = Deletion(
                workspace.name,
                home,
                helper.image,
                _path_of(previous),
                folders,
                data_volumes=list(data.values()),
                spending_volumes=spending.volumes_of(workspace),
            )
            with deletion.running(project.engine):
                replacement.remove_box(workspace)
                deletion.record(is_due=True)
        kept = [name for name in volumes if project.engine.api.volume(name)]
        for name in kept:
            command = f"{project.engine.program} volume rm {name}"
            log.warning("The volume %s is kept, because it lacks pibox's label. To delete it, run: %s", name, command)
        return Removed(box.name if box else None, [name for name in volumes if name not in kept], backup=previous)

    def has_snapshots(self) -> bool:
        return self.workspace.engine.api.volume(keeper.store_volume(self.workspace)) is not None


def empty_home(project: ApprovedProject, image: str, stack: ExitStack) -> HomeSwap:
    """Stops the box, backs the home volume up, and empties it. The operation lasts until `stack` is closed."""
    workspace, volume = project.workspace, project.volume
    with volume_mutex(project.engine, volume):
        box = find_box(workspace)
        ensure_volume(project)
        stop_others(project.engine, volume, own=box, beside=None)
        _stop(project, box)
        previous = _safety_backup(Helper(project.engine, image, volume), volume, {})
        swap = HomeSwap(workspace.name, volume, image, _path_of(previous), old_box=workspace.name)
        stack.enter_context(swap.running(project.engine)).empty()
    return swap


def _tar_helper(project: ApprovedProject) -> Helper:
    """Returns a helper on an image that is present, if it can, so that a backup needs no build and no network."""
    box = find_box(project.workspace)
    if box and box.speaks_our_protocol:
        return Helper(project.engine, box.image_id, project.volume)
    image = current_image(project)
    return Helper(project.engine, image.id if image else tools_image(project), project.volume)


def _require_volume(engine: Engine, volume: str) -> None:
    if not engine.api.volume(volume):
        raise StepFailed("no-volume", f"There is no volume {volume} to back up.", f"`{advise('up')}` creates it.")


def _stop(project: ApprovedProject, box: Box | None) -> None:
    if box and box.state != "stopped":
        effects.report(Effect("the box", "The box was stopped."))
        project.engine.api.stop(box)
    _stop_services(project, project.workspace.name)


def _stop_services(project: ApprovedProject, box: str) -> None:
    writers.stop(project, [*services.of_box(project.engine, box).values()])


def _path_of(made: Backup | None) -> str | None:
    return str(made.file) if made else None


def _source(helper: Helper) -> backup.BackupSource:
    label = ", ".join(filter(None, [helper.volume, *helper.data.values()]))
    source = backup.BackupSource(helper.reading, backup.Parts(list(helper.data)), label)
    return source._replace(pausing=partial(writers.paused, helper.engine, helper.volume)) if helper.volume else source


def _volumes_with_files(helper: Helper) -> list[str | None]:
    volumes = dict(zip(backup.Parts(list(helper.data)).folders, [helper.volume, *helper.data.values()], strict=True))
    return [volumes[folder] for folder in backup.with_files(helper.reading, list(volumes))]


def _safety_backup(helper: Helper, volume: str, data: Mapping[str, str]) -> Backup | None:
    """Backs up the home volume and that data of services, unless all are empty."""
    helper = replace(helper, data=data)
    if not _volumes_with_files(helper):
        return None
    return backup.safety_backup(_source(helper), destination(helper.engine.machine, volume, None))


@contextmanager
def with_fresh_home(workspace: Workspace, ask: Ask, *, locked: bool) -> Iterator[tuple[Status, Backup | None]]:
    """The command counts as interrupted until the block has ended. A second run then continues the first."""
    with box_mutex(workspace) as (target, recovered), ExitStack() as stack:
        swap = next((each for each in recovered if isinstance(each, HomeSwap) and each.needs_repeating()), None)
        if swap:
            stack.enter_context(swap.running(workspace.engine))
        effects.untouched(HomeSwap.subject, UNCHANGED)
        project, build = lock_and_build(target, ask, locked=locked)  # first, so that a failed build costs nothing
        if not swap or swap.volume != project.volume:
            swap = empty_home(project, build.id, stack)
        yield target.activate(build, project, force=True).converged(), _backup_at(swap.backup)


def _backup_at(path: str | None) -> Backup | None:
    return Backup(Path(path), os.path.getsize(path)) if path and os.path.exists(path) else None
