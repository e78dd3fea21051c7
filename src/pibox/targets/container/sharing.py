"""Who may be on a volume at one time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pibox.core.errors import StepFailed
from pibox.core.files import flock
from pibox.core.paths import state_folder
from pibox.system import machine
from pibox.system.engine import docker_api, labels
from pibox.targets.container.box import Box, Sharing
from pibox.targets.container.lookup import containers_on
from pibox.targets.container.network import relay
from pibox.targets.container.processes import work_in

log = logging.getLogger(__name__)


@contextmanager
def claimed(volume: str, *, own: Box | None, beside: Sharing | None, allowing: str | None = None) -> Iterator[None]:
    """Leaves only `own` and the boxes that may run `beside` it. Idle ones are stopped, and a busy one refuses.

    Each image registers its own packages, so two on one volume would undo each other's.
    """
    with flock(state_folder() / "volumes" / (machine.current().host or "") / f"{volume}.lock"):
        others = [box for box in containers_on(volume) if box.state != "stopped" and not (own and box.id == own.id)]
        others = [box for box in others if box.sharing != beside or _allows_otherwise(box, own, allowing)]
        # A container that only reads the volume, or has it elsewhere than as its home, does not mind a start.
        others = [box for box in others if beside is None or box.has_home(volume)]
        for other in others:
            if not other.label("workspace"):
                message = f"The container {other.name}, which pibox did not make, is running on the volume {volume}."
                raise StepFailed("volume-busy", message, f"Nothing was changed. Stop it with: docker stop {other.name}")
            if work := work_in(other):
                raise StepFailed(
                    "volume-busy",
                    f"{other.name}, the box of {other.label('workspace')}, is on the volume {volume}"
                    f"{' with another image, [ssh] or [seal]' if beside else ''}, and is busy with `{work[0][:80]}`.",
                    "Nothing was changed. End that work, or run `pibox down` there.",
                )
        for other in others:
            log.info("Stopping the idle %s, which is on the volume %s", other.name, volume)
            docker_api.stop(other)
            relay.remove(other.name)
        yield


def _allows_otherwise(other: Box, own: Box | None, allowing: str | None) -> bool:
    """Through the volume, each could use what the other is allowed. The boxes of one workspace have one config."""
    if allowing is None or not own or other.label("main") == own.label("main"):
        return False
    gateway = docker_api.container(f"{other.name}-{relay.GATEWAY}")
    return bool(gateway and gateway.labels.get(labels.ALLOW) != allowing)
