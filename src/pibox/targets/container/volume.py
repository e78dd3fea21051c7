"""Makes the boxes and commands on one home volume take turns, and recovers the operations that change it."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.core.mutex import flock
from pibox.core.paths import BOX_HOME, state_folder
from pibox.project.config.entries import Destination
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.system.exec import LONG, Exec
from pibox.targets.box import archive, backup
from pibox.targets.box.backup import UNCHANGED
from pibox.targets.container import guard, private, relay, running_gateway, services, spending
from pibox.targets.container.box import Box, Sharing
from pibox.targets.container.helper import VolumeOperation
from pibox.targets.container.lookup import containers_on, delete_container, end_snapshot_helpers, work_in

log = logging.getLogger(__name__)


def stop_others(
    engine: Engine,
    volume: str,
    *,
    own: Box | None,
    beside: Sharing | None,
    allowing: Sequence[Destination] | None = None,
    stop_services: Callable[[str], None] | None = None,
) -> None:
    """Stops the idle boxes on a volume that may not run `beside` this one, and fails if such a box is busy.

    Two boxes that register different packages or defaults would undo each other's changes.
    """
    services.stop_strays(engine, found := containers_on(engine, volume))
    others = [box for box in found if box.state != "stopped" and not (own and box.id == own.id)]
    others = [box for box in others if not services.box_of(box)]  # a service goes with its box
    others = [box for box in others if box.sharing != beside or _allows_otherwise(box, own, allowing)]
    # A container that only reads the volume, or has it elsewhere than as its home, does not mind a start.
    others = [box for box in others if beside is None or box.has_home(volume)]
    for other in others:
        if not other.label("workspace"):
            message = f"The container {other.name}, which pibox did not create, is using the volume {volume}."
            raise StepFailed(
                "volume-busy", message, f"Stop it with: {engine.program} stop {other.name}", unchanged=True
            )
        if work := work_in(other):
            raise _busy(other, work[0], volume, differs=beside is not None)
    for other in others:
        log.info("Stopping %s, which is idle and uses the volume %s", other.name, volume)
        effects.report(Effect(other.name, f"The box {other.name} was stopped."))
        engine.api.stop(other)
        (stop_services or partial(services.stop, engine))(other.name)
        if not engine.machine.host:  # there, nothing says which of this machine's folders the box is for
            running_gateway.remove_gateway(Workspace(Path(other.label("main")), None, box=other.label("box") or None))
        relay.remove(engine, other.name)


def _busy(other: Box, command: str, volume: str, *, differs: bool) -> StepFailed:
    difference = " with other packages, [settings], [files], [ssh] or [seal]" if differs else ""
    message = (
        f"The box {other.name} of {other.label('workspace')} uses the volume {volume}{difference}, "
        f"and is busy with `{command[:80]}`."
    )
    down = advise("down").for_box(other.label("box") or None)
    return StepFailed("volume-busy", message, f"Stop that work, or run `{down}` in that project.", unchanged=True)


def _allows_otherwise(other: Box, own: Box | None, allowing: Sequence[Destination] | None) -> bool:
    """Whether another project's box has a different seal.allow. Through the volume, each could use the other's."""
    if allowing is None or not own or other.label("main") == own.label("main"):
        return False
    theirs = running_gateway.allowed_by(other.engine, other.name)
    return theirs is not None and {*theirs} != {*allowing}


@dataclass
class HomeSwap(VolumeOperation):
    """The new files are staged beside the old ones first, so a full disk or a broken stream loses nothing.

    The volume itself is kept, with its driver's options. The data of services is staged too before anything is
    switched, and follows the home directory: once that has begun to switch, every volume does.
    """

    kind = "swap-home"

    backup: str | None  # the file with the volume's old contents, unless it was empty
    source: str | None = None  # the backup to restore. Without one, the volume is emptied
    old_box: str | None = None  # a container that is removed with the old contents
    step: str = "staging"  # then "switching", and then "done"
    data: dict[str, str] = field(default_factory=dict)  # the volume of each service in `source`

    def restore(self, contents: archive.Contents, as_user: Collection[str] = ()) -> None:
        """The files of the backup's user become this user's, in the home and for the services in `as_user`."""
        owners = dict.fromkeys([BOX_HOME, *map(backup.service_folder, as_user)], self.on.ids)
        backup.stage(self._volumes, Path(str(self.source)), contents, backup.Parts(contents.services), owners)
        self._switch()

    def empty(self) -> None:
        backup.stage_empty_home(self._volumes)
        self._switch()

    @property
    def _volumes(self) -> Exec:
        """Leaves out those that have been deleted since, which a helper would create again."""
        data = {service: volume for service, volume in self.data.items() if self.on.api.volume(volume)}
        return replace(self.helper, volume=self.volume if self.on.api.volume(self.volume) else None, data=data).writing

    @property
    def _folders(self) -> list[str]:
        return backup.Parts(list(self.data)).folders

    def _switch(self) -> None:
        self.record(step="switching")
        backup.finish_or_roll_back(self._volumes, self._folders, is_committed=True)
        if self.old_box:
            relay.remove(self.on, self.old_box, [relay.INNER])
            services.remove(self.on, self.old_box)
            delete_container(self.on, self.old_box)
            guard.remove_unused(self.on, self.old_box)
            effects.report(Effect("the box", "The old box was removed."))
        self.record(step="done")

    def finish_or_roll_back(self) -> str:
        kept = f" Its old contents are in {self.backup}." if self.backup else ""
        if self.step == "switching":
            stop_others(self.on, self.volume, own=None, beside=None)
            services.stop(self.on, self.workspace)
        if self.step != "done" and not self.on.api.volume(self.volume):
            self._recover_data_alone()
            return f"The volume {self.volume} has been deleted since.{kept}"
        if self.step == "switching" and backup.untouched(self._volumes, [BOX_HOME]):
            self.record(step="staging")
        if self.step == "switching":
            self._switch()
        if self.step == "staging":
            backup.finish_or_roll_back(self._volumes, self._folders, is_committed=False)
            return UNCHANGED + (" So is the data of the services." if self.data else "")
        data = f" So was the data of {', '.join(self.data)}." if self.data else ""
        return f"The home volume was {f'restored from {self.source}' if self.source else 'emptied'}.{kept}{data}"

    def _recover_data_alone(self) -> None:
        """Each service keeps its old data, unless its own switch has begun."""
        if self.data:
            backup.finish_or_roll_back(
                self._volumes, backup.untouched(self._volumes, self._folders), is_committed=False
            )
            backup.finish_or_roll_back(self._volumes, self._folders, is_committed=True)

    def needs_repeating(self) -> bool:
        """A second `recreate --fresh-home` must not offer a backup of the empty home as the way back."""
        return self.step == "done" and not self.source


@dataclass
class Import(VolumeOperation):
    kind = "import"

    variables: dict[str, str]
    is_staged: bool = False

    def finish_or_roll_back(self) -> str:
        if self.on.api.volume(self.volume):
            helper = replace(self.helper, env=self.variables)
            helper.writing.call("transfer.conclude", timeout=LONG, is_staged=self.is_staged)
        return "Every file was imported." if self.is_staged else "Nothing was imported."


@dataclass
class Deletion(VolumeOperation):
    """A later command never deletes the home volume, because someone may have written to it since the backup."""

    kind = "delete-volumes"

    backup: str | None
    private_volumes: list[str]
    is_due: bool = False  # the box is gone, and the volumes are next
    data_volumes: list[str] = field(default_factory=list)  # of the services. They go only after the home volume
    spending_volumes: list[str] = field(default_factory=list)

    def finish_or_roll_back(self) -> str:
        if not owned.container(self.on, labels.WORKSPACE, self.workspace):
            effects.report(Effect("the box", "The box was removed."))
            guard.remove_unused(self.on, self.workspace)
            relay.remove(self.on, self.workspace)
        if self.is_due and not self._is_abandoned:
            end_snapshot_helpers(self.on, self.volume)
            owned.remove_volume(self.on, labels.WORKSPACE, self.volume)
        if not self.is_due or owned.has_volume(self.on, labels.WORKSPACE, self.volume):
            data = ", the data of the services" if self.data_volumes else ""
            return f"The home volume{data} and the private folders are kept."
        if not (self._is_abandoned and self.on.api.volume(self.volume)):  # a home without pibox's label stays in use
            for name in self.data_volumes:
                owned.remove_volume(self.on, labels.SERVICE_DATA, name)
        private.remove_unused(self.on, self.private_volumes)
        spending.remove(self.on, self.spending_volumes)
        return "The volumes were deleted." + (f" The home is in {self.backup}." if self.backup else "")


OPERATIONS: tuple[type[VolumeOperation], ...] = (HomeSwap, Import, Deletion)


@contextmanager
def volume_mutex(engine: Engine, volume: str) -> Iterator[list[VolumeOperation]]:
    """First recovers what a killed command left on the volume, and yields those operations."""
    file = state_folder() / "volumes" / (engine.machine.host or "") / f"{volume}.lock"
    with flock(file, f"the volume {volume}"):
        owned.remove_abandoned(engine)  # a helper may still be writing to it
        yield [each for operation in OPERATIONS for each in operation.recover_abandoned(engine, volume=volume)]


@contextmanager
def claimed(
    engine: Engine,
    volume: str,
    *,
    own: Box | None,
    beside: Sharing | None,
    allowing: Sequence[Destination] | None = None,
) -> Iterator[None]:
    """Takes the volume's mutex, and stops the idle boxes that may not run `beside` this one."""
    with volume_mutex(engine, volume):
        stop_others(engine, volume, own=own, beside=beside, allowing=allowing)
        yield


def unfinished_on_volumes(engine: Engine, **wanted: str) -> list[VolumeOperation]:
    return [found for operation in OPERATIONS for found in operation.abandoned(engine, **wanted)]
