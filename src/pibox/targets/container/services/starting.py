"""Brings the services of a running box in line with the config."""

import logging
from dataclasses import replace

from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.system.engine import labels, spec
from pibox.system.engine.objects import Container
from pibox.targets.container import guard, guard_report
from pibox.targets.container.box import Box
from pibox.targets.container.services import containers, data, readiness, states
from pibox.targets.container.services.spec import container_for, digest, stop_time
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.volume import mutex

log = logging.getLogger(__name__)


def bring_up(box_spec: BoxSpec, box: Box, *, is_stale: bool) -> list[str]:
    """Starts the services in the config's order, each once the one before it is ready. Returns the problems."""
    project, found = box_spec.project, containers.of_box(box.engine, box.name)
    for name in set(found) - set(project.config.services):
        log.info("Removing the service %s, which is no longer in the config. Its data is kept", name)
        containers.remove_one(found.pop(name))
    try:
        problem = _start_all(box_spec, box, found, is_stale) if project.config.services else None
    except StepFailed as error:  # the box itself still works
        problem = f"{error.message} {error.hint}".strip()
    return [problem] if problem else []


def _start_all(box_spec: BoxSpec, box: Box, found: dict[str, Container], is_stale: bool) -> str | None:
    if mutex.unfinished(box.engine, workspace=box.name):
        return "No service was started, because an interrupted command may have left their data half changed."
    obtain_images(box_spec.project)  # first, so that a wrong name costs no running service
    data.require_kept(box_spec.project)
    services = data.services_of(box_spec.project)
    outdated = [name for name in found if not states.is_current(services[name], found[name], box)]
    for name in (name for name in outdated if services[name].image or not is_stale):
        containers.remove_one(found.pop(name), stop_time(services[name]))
    for name, service in services.items():
        old = found.get(name)
        is_running = bool(old and old.state != "stopped" and containers.is_attached(old, box))
        if is_stale and not service.image and (name in outdated or not is_running):
            log.warning("The service %s runs in the box's image, so it has to wait until the box is replaced.", name)
            continue
        if old and is_running:
            if old.state == "paused":
                box.engine.api.unpause(old.id)
            container_id = old.id
        else:
            container_id = _start(name, service, old, box_spec, box)
        if problem := readiness.wait(
            box.engine, name, service, container_id, is_new=not is_running, on_host=box.network == "host"
        ):
            return problem
    return None


def _start(name: str, service: Service, old: Container | None, box_spec: BoxSpec, box: Box) -> str:
    log.info("Starting the service %s", name)
    volume = data.create(box.engine, box.name, name) if service.data else ""
    data.require_unshared(box.engine, box.name, filter(None, [volume]))
    try:
        if old:
            containers.stop_or_warn(old)
            box.engine.api.start(old.id)
            return old.id
        marks = {
            labels.SERVICE: box.name,
            labels.SERVICE_OF: box.id,
            labels.DIGEST: digest(service, states.image_id(service, box), box.id),
        }
        wanted = container_for(service, box_spec.container, box.id, volume)
        if not service.image:  # it can write what the box can
            wanted = guard.joined(wanted, box.label("guard-id"), guard_report.folder_of(box_spec.project.workspace))
        return spec.launch(box.engine, replace(wanted, name=containers.name_of(box.name, name), labels=marks)).text
    except StepFailed as error:
        error.message = f"The service {name} did not start. {error.message}"
        raise


def obtain_images(project: ApprovedProject) -> None:
    for name, service in project.config.services.items():
        if (
            service.image
            and not project.engine.api.image(service.image)
            and (reason := project.engine.pull(service.image))
        ):
            message = f"The image {service.image} of the service {name} cannot be pulled: {reason}"
            raise StepFailed("image-unreachable", message, f"\nCheck services.{name}.image, and `docker login`.")


def withdraw(box: Box, *, only_of_box_image: bool = False) -> None:
    """Stops the services of a busy box that has more access than the config gives, since the engine restarts them."""
    for name, service in reversed(containers.of_box(box.engine, box.name).items()):
        if not only_of_box_image or service.image_id == box.image_id:
            if service.state != "stopped":
                log.warning("Stopping the service %s, because it has the access that the box is losing.", name)
            containers.stop_or_warn(service)
