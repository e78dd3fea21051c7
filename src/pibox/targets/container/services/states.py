"""What the services of a box are doing, and what `up` would do to them. Nothing here changes a container."""

from typing import Any

from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.system.engine.objects import Container
from pibox.targets.container import sidecars
from pibox.targets.container.box import Box
from pibox.targets.container.services import containers, data, readiness
from pibox.targets.container.services.spec import digest, ready_command
from pibox.targets.container.services.status import ServiceStatus


def image_id(service: Service, box: Box) -> str:
    """Returns nothing for an image that has not been pulled."""
    if not service.image:
        return box.image_id
    return found.id if (found := box.engine.api.image(service.image)) else ""


def is_current(service: Service, container: Container, box: Box) -> bool:
    return sidecars.diff(digest(service, image_id(service, box), box.id), container) is not sidecars.State.OUTDATED


def look(project: ApprovedProject, box: Box | None, *, ask: bool) -> list[ServiceStatus]:
    """Returns the config's services, and any other that has a container. Without `ask`, no `ready` command is run."""
    box_name, services = project.workspace.name, data.services_of(project)
    found, statuses = containers.of_box(project.engine, box_name), []
    for name in {**services, **found}:
        service, container = services.get(name), found.get(name)
        volume = data.volume_of(box_name, name) if service and service.data else None
        if not container:
            statuses.append(ServiceStatus(name, "absent", False, None, volume))
            continue
        is_right = bool(service and box and is_current(service, container, box))
        is_cut_off = container.state != "stopped" and not (box and containers.is_attached(container, box))
        state, stale = container.state, is_cut_off or not is_right
        if ask and service and container.running and not stale:
            state = "not-ready" if readiness.why_not_ready(service, container) else "ready"
        statuses.append(ServiceStatus(name, state, stale, container.name, volume))
    return statuses


def after_start(project: ApprovedProject, box: Box, *, has_failed: bool) -> list[ServiceStatus]:
    """Unless one has failed, each running service has just said that it is ready."""
    found = look(project, box, ask=has_failed) if project.config.services else []
    return [each._replace(state="ready") if each.state == "running" and not each.stale else each for each in found]


def steps(project: ApprovedProject, statuses: list[ServiceStatus], *, is_box_new: bool) -> list[str]:
    """Returns what `up` would do to the services."""
    services, found = project.config.services, []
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
    found, told = containers.of_box(project.engine, box.name), []
    for status in look(project, box, ask=False):
        service, container = project.config.services.get(status.name), found.get(status.name)
        prefix = readiness.exec_in(service, container).local_argv(with_input=True) if service and container else []
        facts = {
            "is_configured": service is not None,
            "restarts": container.restarts if container else 0,
            "ready": service and service.ready,
            "ready_command": ready_command(service) if service and service.ready else None,
            "command_prefix": prefix,
        }
        told.append(status._asdict() | facts)
    return told
