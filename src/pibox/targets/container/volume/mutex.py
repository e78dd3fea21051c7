"""Makes the commands on one home volume take turns, whichever workspace they are for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pibox.core.mutex import flock
from pibox.core.paths import state_folder
from pibox.project.config.destinations import Destination
from pibox.system.engine import owned
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.box import Box, Sharing
from pibox.targets.container.sharing import stop_others
from pibox.targets.container.volume.deletion import Deletion
from pibox.targets.container.volume.helper import VolumeOperation
from pibox.targets.container.volume.importing import Import
from pibox.targets.container.volume.swap import HomeSwap

OPERATIONS: tuple[type[VolumeOperation], ...] = (HomeSwap, Import, Deletion)


@contextmanager
def volume_mutex(engine: Engine, volume: str) -> Iterator[list[VolumeOperation]]:
    """First settles what a killed command left on the volume, and yields those operations."""
    file = state_folder() / "volumes" / (engine.machine.host or "") / f"{volume}.lock"
    with flock(file, f"the volume {volume}"):
        owned.remove_abandoned(engine)  # a helper may still be writing to it
        yield [settled for operation in OPERATIONS for settled in operation.settle_abandoned(engine, volume=volume)]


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


def unfinished(engine: Engine, **wanted: str) -> list[VolumeOperation]:
    return [found for operation in OPERATIONS for found in operation.abandoned(engine, **wanted)]
