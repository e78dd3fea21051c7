"""Starts and replaces containers, so that a failure leaves the last good box as it was."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pibox import engine
from pibox.box.spec import Spec
from pibox.box.state import LABEL, Box, existing_box, find_box
from pibox.errors import PiboxError, StepFailed
from pibox.storage import exclusive, state_folder
from pibox_entry.ready import STARTED

log = logging.getLogger(__name__)
Report = dict[str, list[str]]
START_TIME = 120


def resume(box: Box) -> Report:
    with _volume_for(box.label("volume"), box.image_id, box):
        if box.details["State"]["Status"] == "paused":
            engine.docker("unpause", box.id)
        return _start(box.id)


def replace(spec: Spec, old: Box | None) -> tuple[Box, Report]:
    """The old container goes only once the new one has started."""
    workspace = spec.project.workspace
    with _volume_for(spec.project.volume, spec.image.id, old):
        remove(successor_name(workspace.name))  # from a run that was killed
        new = spec.create(successor_name(workspace.name))
        try:
            if old:
                stop(old)
            report = _start(new)
        except BaseException:
            engine.run("rm", "--force", new, timeout=START_TIME)
            if old and old.running:
                engine.run("start", old.id, timeout=START_TIME)
            raise
        if old:
            engine.docker("rm", old.id, timeout=START_TIME)
        engine.docker("rename", new, workspace.name)
    return existing_box(workspace), report


def successor_name(name: str) -> str:
    return f"{name}-next"


def stop(box: Box) -> None:
    engine.docker("stop", box.id, timeout=START_TIME)


def remove(name: str) -> Box | None:
    if box := find_box(name):
        stop(box)
        engine.docker("rm", box.id, timeout=START_TIME)
    return box


def _start(container: str) -> Report:
    log.info("Starting the box")
    engine.docker("start", container, timeout=START_TIME)
    try:
        return dict(json.loads(Box(engine.inspect("container", container) or {}).target.run("/bin/cat", STARTED)))
    except PiboxError as error:
        engine.require()
        said = engine.complaint(engine.run("logs", "--tail=20", container)) or error.message
        raise StepFailed("box-start", f"The box did not start: {said}", "Check [box] in pibox.toml.") from None


@contextmanager
def _volume_for(volume: str, image_id: str, own: Box | None) -> Iterator[None]:
    """Each image registers its own packages, so two on one volume would undo each other's."""
    with exclusive(state_folder() / "volumes" / f"{volume}.lock"):
        sharing = engine.docker("ps", "--quiet", f"--filter=volume={volume}", f"--filter=label={LABEL}.volume={volume}")
        boxes = [box for box in map(find_box, sharing.split()) if box and not (own and box.id == own.id)]
        others = [box for box in boxes if box.image_id != image_id]
        for other in others:
            if work := other.work():
                raise StepFailed(
                    "volume-busy",
                    f"{other.name}, the box of {other.label('workspace')}, runs another image on the volume {volume} "
                    f"and is busy with `{work[0][:80]}`.",
                    "End that work, or run `pibox down` there. Then run this again.",
                )
        for other in others:
            log.info("Stopping the idle %s, which runs another image on %s", other.name, volume)
            stop(other)
        yield
