"""Decides which containers may use a home volume at the same time."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.project.config.destinations import Destination
from pibox.project.workspace import Workspace
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.box import Box, Sharing
from pibox.targets.container.lookup import containers_on
from pibox.targets.container.network import relay, request_log, running_gateway
from pibox.targets.container.processes import work_in
from pibox.targets.container.services import containers as services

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
            request_log.remove_gateway(Workspace(Path(other.label("main")), None, box=other.label("box") or None))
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
