"""Starts, replaces and removes a box. If a replacement fails, the old box is left as it was."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field

from pibox.core.errors import PiboxError, StepFailed
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.owned import EngineOperation
from pibox.targets import sessions
from pibox.targets.container import guard, relay, running_gateway, services
from pibox.targets.container.box import Box, update_file
from pibox.targets.container.lookup import delete_container, find_box, find_container
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.volume import claimed
from pibox.targets.protocol import Report
from pibox_entry.ready import STARTED

log = logging.getLogger(__name__)


def resume(box: Box) -> Report:
    with claimed(box.engine, box.label("volume"), own=box, beside=box.sharing):
        if box.state != "paused":
            services.stop(box.engine, box.name)  # if something else stopped the box, they still run on its old network
            guard.start_again(box)
            return _start(box.engine, box.id)[1]
        log.info("Unpausing the box")
        box.engine.api.unpause(box.id)
        return sessions.converge(box.as_user)


@dataclass
class Replacement(EngineOperation):
    """The old container is removed only after the new one has started."""

    kind, subject = "replace-box", "the box"

    workspace: str  # the container's name
    has_old: bool
    is_old_stopped: bool = False  # by this operation
    is_new_started: bool = False
    stopped_services: list[str] = field(default_factory=list)

    def finish_or_roll_back(self) -> str:
        outcome = self._keep_one_container()
        guard.remove_unused(self.on, self.workspace)
        return outcome

    def _keep_one_container(self) -> str:
        name, successor = self.workspace, _successor(self.workspace)
        if self.is_new_started:
            if new := owned.container(self.on, labels.WORKSPACE, successor):
                if self.has_old:
                    relay.remove(self.on, name, [relay.INNER])  # which shares the old one's network
                    services.remove(self.on, name)
                    delete_container(self.on, name)
                self.on.api.rename(new.id, name)
            return "The box was replaced." if self.has_old else "The box was created."
        delete_container(self.on, successor)
        if not (old := owned.container(self.on, labels.WORKSPACE, name)):
            return "No box was created."
        if not self.is_old_stopped:
            return "The old box is kept."
        if not self._is_abandoned:  # a later command starts it only after comparing it with the config
            with suppress(StepFailed):
                self.on.api.stop(old)  # the first request may still be under way
                services.stop(self.on, name)
                self.on.api.start(old.id)
                services.start_again(self.on, name, self.stopped_services)
                return "The old box is kept, but it was restarted, which ended whatever ran in it."
        return "The old box is kept, but whatever ran in it may have been ended."


def replace_box(spec: BoxSpec, old: Box | None) -> Report:
    name = spec.project.workspace.name
    with (
        claimed(spec.engine, spec.project.volume, own=old, beside=spec.sharing),
        Replacement(name, bool(old)).running(spec.engine) as operation,
    ):
        new_id = spec.create(_successor(name))
        if old:
            running = [
                service for service, each in services.of_box(spec.engine, name).items() if each.state != "stopped"
            ]
            operation.record(is_old_stopped=old.state != "stopped", stopped_services=running)
            spec.engine.api.stop(old)
        services.stop(spec.engine, name)
        new, report = _start(spec.engine, new_id)
        # Until the old box stopped, its agent could have put a link where the engine has now mounted something.
        spec.engine.machine.forget_paths()
        if not BoxSpec(spec.project, spec.image).was_used_for(new):
            raise StepFailed("box-start", "A folder of the workspace changed during the start.", "Run this again.")
        operation.record(is_new_started=True)
    return report


def remove_box(workspace: Workspace) -> Box | None:
    """Removes the box with its services and helper containers."""
    box = find_box(workspace)
    remove_successor(workspace)
    _remove_container(workspace.engine, workspace.name)
    services.remove(workspace.engine, workspace.name)  # also if something else has removed the box
    guard.remove_unused(workspace.engine, workspace.name)
    running_gateway.remove_gateway(workspace)
    update_file(workspace.name).unlink(missing_ok=True)
    relay.remove(workspace.engine, workspace.name)
    return box


def remove_successor(workspace: Workspace) -> None:
    """Removes a new container that the engine created only after its command had been interrupted."""
    _remove_container(workspace.engine, _successor(workspace.name))


def _remove_container(engine: Engine, name: str) -> None:
    if found := owned.container(engine, labels.WORKSPACE, name):
        engine.api.stop(found)
        services.remove(engine, name)
        relay.remove(engine, name, [relay.INNER])
        delete_container(engine, name)


def _successor(name: str) -> str:
    return f"{name}-next"


def _start(engine: Engine, container_id: str) -> tuple[Box, Report]:
    log.info("Starting the box")
    engine.api.start(container_id)
    try:
        if not (box := find_container(engine, container_id)):
            raise StepFailed("box-start", "Something removed it.")
        return box, Report.of(json.loads(box.as_user.run("/bin/cat", STARTED).stdout))
    except PiboxError as error:
        engine.require()
        cause = engine.run("logs", "--tail=20", container_id, check=False).stderr_tail or error.message
        raise StepFailed("box-start", f"The box did not start: {cause}", "Check [box] in pibox.toml.") from None
