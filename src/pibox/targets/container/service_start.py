"""Compares the services of a box with the config, and brings them in line with it."""

import logging
from dataclasses import replace
from typing import Any

from pibox.core.errors import StepFailed
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import DOCKER, Service
from pibox.project.lock.file import Lock
from pibox.system.engine import labels, spec
from pibox.system.engine.objects import Container
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box import docker, guard_report
from pibox.targets.box.docker import DockerService, with_docker
from pibox.targets.box.services import beside, container_for, digest, limits_of, ready_command, stop_time
from pibox.targets.container import guard, private, services, sidecars, volume
from pibox.targets.container.box import Box
from pibox.targets.container.services import (
    data_volume,
    give_names,
    is_attached,
    of_box,
    remove_one,
    require_kept,
    services_of,
    wait_until_ready,
    why_not_ready,
)
from pibox.targets.container.spec import BoxSpec
from pibox.targets.protocol import ServiceStatus

log = logging.getLogger(__name__)


def image_id(service: Service, box: Box) -> str:
    """Returns nothing for an image that has not been pulled."""
    if not service.image:
        return box.image_id
    return found.id if (found := box.engine.api.image(service.image)) else ""


def is_current(service: Service, container: Container, box: Box) -> bool:
    return sidecars.diff(digest(service, image_id(service, box), box.id), container) is not sidecars.State.OUTDATED


def statuses(project: ApprovedProject, box: Box | None, *, ask: bool) -> list[ServiceStatus]:
    """Returns the config's services, and any other that has a container. Without `ask`, no `ready` command is run."""
    box_name, services = project.workspace.name, services_of(project)
    found, statuses = of_box(project.engine, box_name), []
    for name in {**services, **found}:
        service, container = services.get(name), found.get(name)
        volume = data_volume(box_name, name) if service and service.data else None
        if not container:
            statuses.append(ServiceStatus(name, "absent", False, None, volume))
            continue
        is_right = bool(service and box and is_current(service, container, box))
        is_cut_off = container.state != "stopped" and not (box and is_attached(container, box))
        state, stale = container.state, is_cut_off or not is_right
        if ask and service and container.running and not stale:
            state = "not-ready" if why_not_ready(service, container) else "ready"
        statuses.append(ServiceStatus(name, state, stale, container.name, volume))
    return statuses


def after_start(project: ApprovedProject, box: Box, *, has_failed: bool) -> list[ServiceStatus]:
    """Unless one has failed, each running service has just said that it is ready."""
    found = statuses(project, box, ask=has_failed) if with_docker(project) else []
    return [each._replace(state="ready") if each.state == "running" and not each.stale else each for each in found]


def planned_steps(project: ApprovedProject, statuses: list[ServiceStatus], *, is_box_new: bool) -> list[str]:
    """Returns what `up` would do to the services."""
    services, found = with_docker(project), []
    for image in dict.fromkeys(each.image for each in services.values() if each.image):
        found += [] if project.engine.api.image(image) else [f"pull {image}"]
    for status in statuses:
        if status.name not in services:
            found.append(f"remove the service {status.name}, and keep its data")
        elif status.state == "absent":
            found.append(f"create the service {status.name}")
        elif status.stale or is_box_new:
            found.append(f"replace the service {status.name}")
        elif status.state in ("stopped", "paused"):
            found.append(f"start the service {status.name}")
        elif status.state == "not-ready":
            found.append(f"wait for the service {status.name}")
    return found


def for_checks(project: ApprovedProject, box: Box) -> list[dict[str, Any]]:
    """Returns what checks/check_services.py is told. It runs each `ready` command itself."""
    configured, found, told = with_docker(project), services.of_box(project.engine, box.name), []
    for status in statuses(project, box, ask=False):
        service, container = configured.get(status.name), found.get(status.name)
        prefix = services.exec_in(service, container).local_argv(with_input=True) if service and container else []
        facts = {
            "is_configured": service is not None,
            "is_docker": isinstance(service, DockerService),
            "restarts": container.restarts if container else 0,
            "ready": service and service.ready,
            "ready_command": ready_command(service) if service and service.ready else None,
            "command_prefix": prefix,
        }
        told.append(status._asdict() | facts)
    return told


def bring_up(box_spec: BoxSpec, box: Box, *, is_stale: bool) -> list[str]:
    """Starts the services in the config's order, each once the one before it is ready. Returns the problems."""
    project, found = box_spec.project, services.of_box(box.engine, box.name)
    configured = with_docker(project)
    for name in set(found) - set(configured):
        log.info("Removing the service %s, which is no longer in the config. Any data that it has is kept", name)
        services.remove_one(found.pop(name))
    try:
        problem = _start_all(box_spec, box, found, is_stale) if configured else None
    except StepFailed as error:  # the box itself still works
        problem = f"{error.message} {error.hint}".strip()
    return [problem] if problem else []


def _start_all(box_spec: BoxSpec, box: Box, found: dict[str, Container], is_stale: bool) -> str | None:
    if volume.unfinished_on_volumes(box.engine, workspace=box.name):
        return "No service was started, because an interrupted command may have left their data half changed."
    obtain_images(box_spec.project)  # first, so that a wrong name costs no running service
    require_kept(box_spec.project)
    if names := box_spec.project.config.services:
        give_names(box, names)
    services = services_of(box_spec.project)
    outdated = [name for name in found if not is_current(services[name], found[name], box)]
    for name in (name for name in outdated if services[name].image or not is_stale):
        remove_one(found.pop(name), stop_time(services[name]))
    for name, service in services.items():
        old = found.get(name)
        is_running = bool(old and old.state != "stopped" and is_attached(old, box))
        if is_stale and not service.image and (name in outdated or not is_running):
            log.warning("The service %s has the box's own mounts, so it has to wait until the box is replaced.", name)
            continue
        if old and is_running:
            if old.state == "paused":
                box.engine.api.unpause(old.id)
            container_id = old.id
        else:
            container_id = _start(name, service, old, box_spec, box)
        if problem := wait_until_ready(
            box.engine, name, service, container_id, is_new=not is_running, on_host=box.network == "host"
        ):
            return problem
    return None


def _start(name: str, service: Service, old: Container | None, box_spec: BoxSpec, box: Box) -> str:
    log.info("Starting the service %s", name)
    volume = services.create_data_volume(box.engine, box.name, name) if service.data else ""
    services.require_unshared(box.engine, box.name, filter(None, [volume]))
    try:
        if old:
            services.stop_or_warn(old)
            box.engine.api.start(old.id)
            return old.id
        marks = {
            labels.SERVICE: box.name,
            labels.SERVICE_OF: box.id,
            labels.DIGEST: digest(service, image_id(service, box), box.id),
        }
        if isinstance(service, DockerService):
            volume = private.create_docker_storage(box_spec.project.workspace)
        wanted = container_of(box_spec.project, service, box_spec.container, box, volume)
        if not service.image:  # it can write what the box can
            wanted = guard.joined(wanted, box.label("guard-id"), guard_report.folder_of(box_spec.project.workspace))
        return spec.launch(box.engine, replace(wanted, name=services.name_of(box.name, name), labels=marks)).text
    except StepFailed as error:
        error.message = f"The service {name} did not start. {error.message}"
        raise


def container_of(
    project: ApprovedProject, service: Service, box_spec: ContainerSpec, box: Container, volume: str
) -> ContainerSpec:
    """`box_spec` is what the box was created from."""
    box_spec = docker.with_volumes_of(box_spec, box)
    if not isinstance(service, DockerService):
        return container_for(service, box_spec, box.id, volume)
    made = docker.container(box_spec, tools_image(project, kind="docker"), volume)
    return beside(box.id, service, replace(made, extra=limits_of(box_spec)))


def obtain_images(project: ApprovedProject, lock: Lock | None = None) -> None:
    for name, service in with_docker(project, lock).items():
        if (
            service.image
            and not project.engine.api.image(service.image)
            and (reason := project.engine.pull(service.image))
        ):
            message = f"The image {service.image} of the service {name} cannot be pulled: {reason}"
            raise StepFailed("image-unreachable", message, f"\nCheck services.{name}.image, and `docker login`.")


def withdraw(box: Box, *, only_of_box_image: bool = False) -> None:
    """Stops the services of a busy box that has more access than the config gives, since the engine restarts them."""
    for name, service in reversed(services.of_box(box.engine, box.name).items()):
        if not only_of_box_image or service.image_id == box.image_id or name == DOCKER:
            if service.state != "stopped":
                log.warning("Stopping the service %s, because it has the access that the box is losing.", name)
            services.stop_or_warn(service)
