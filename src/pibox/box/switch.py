"""Starts and replaces containers, so that a failure leaves the last good box as it was."""

import json
import logging

from pibox import engine, owned, relay
from pibox.box.sharing import claimed
from pibox.box.spec import Spec
from pibox.box.state import Box, converge
from pibox.errors import PiboxError, StepFailed
from pibox.target import Report
from pibox_entry.ready import STARTED

log = logging.getLogger(__name__)
START_TIME = 120


def resume(box: Box) -> Report:
    with claimed(box.label("volume"), own=box, beside=box.sharing):
        if box.state != "paused":
            return _start(box.id)
        log.info("Unpausing the box")
        engine.docker("unpause", box.id)
        return converge(box)


def replace(spec: Spec, old: Box | None) -> Report:
    """The old container goes only once the new one has started."""
    workspace = spec.project.workspace
    with claimed(spec.project.volume, own=old, beside=spec.sharing):
        remove(successor_name(workspace.name))  # from a run that was killed
        new = spec.create(successor_name(workspace.name))
        try:
            if old:
                old.stop()
            report = _start(new)
            # Until the old box stopped, its agent could have put a link where the engine has now mounted.
            if not Spec(spec.project, spec.image).was_used_for(Box(engine.inspect("container", new) or {})):
                raise StepFailed("box-start", "A folder of the workspace changed during the start.", "Run this again.")
        except BaseException:
            owned.try_to_remove(owned.BOX, successor_name(workspace.name))
            if old and old.state != "stopped":
                engine.run("start", old.id, timeout=START_TIME)
            raise
        if old:
            relay.remove(old.name, [relay.INNER])  # which is on its network
            owned.remove(owned.BOX, old.name)
        engine.docker("rename", new, workspace.name)
    return report


def successor_name(name: str) -> str:
    return f"{name}-next"


def remove(name: str) -> Box | None:
    details = owned.find(owned.BOX, name).get(name)
    if box := Box(details) if details else None:
        box.stop()
        relay.remove(name, [relay.INNER])
        owned.remove(owned.BOX, name)
    return box


def _start(container: str) -> Report:
    log.info("Starting the box")
    engine.docker("start", container, timeout=START_TIME)
    try:
        return Report(**json.loads(Box(engine.inspect("container", container) or {}).target.run("/bin/cat", STARTED)))
    except PiboxError as error:
        engine.require()
        said = engine.complaint(engine.run("logs", "--tail=20", container)) or error.message
        raise StepFailed("box-start", f"The box did not start: {said}", "Check [box] in pibox.toml.") from None
