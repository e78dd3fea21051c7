"""Finds, stops and removes the services of a box. Nothing here needs the config."""

import logging
import threading
from collections.abc import Collection, Iterable
from datetime import datetime

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.system.engine import labels, owned
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.objects import Container

log = logging.getLogger(__name__)
STOP_TIME, SHORT_STOP_TIME = 120, 10
QUIET_TIME, KILLED = 3, 137


def name_of(box: str, service: str) -> str:
    return f"{box}-service-{service}"


def of_box(engine: Engine, box: str) -> dict[str, Container]:
    """Returns the container of each service by the service's name, in the order in which they last started."""
    found = sorted(engine.api.containers(label=f"{labels.SERVICE}={box}"), key=start_time)
    prefix = name_of(box, "")
    return {each.name.removeprefix(prefix): each for each in found if each.name.startswith(prefix)}


def box_of(container: Container) -> str | None:
    """Returns the name of the box, if this is a service. A box is none, whatever labels it has from its image."""
    return None if labels.WORKSPACE in container.labels else container.labels.get(labels.SERVICE)


def is_attached(service: Container, box: Container) -> bool:
    """Whether the service has the box's present network. A box gets a new one at each start."""
    is_later = start_time(service) >= start_time(box)
    return box.state != "stopped" and service.labels.get(labels.SERVICE_OF) == box.id and is_later


def start_time(container: Container) -> datetime:
    return datetime.fromisoformat(container.started_at)


def service_of(container: Container) -> str:
    """Returns the service's name in the config."""
    return container.name.removeprefix(name_of(str(box_of(container)), ""))


def stop(engine: Engine, box: str) -> None:
    for service in reversed(of_box(engine, box).values()):
        stop_or_warn(service)


def stop_or_warn(service: Container, seconds: int = 0) -> None:
    """For a command that can go on whatever becomes of the service. Others use `writers.stop`."""
    if stop_one(service, seconds := max(seconds, stop_time(service))):
        message = (
            "The service %s did not stop within %s s, so it was killed. If it needs longer, raise its stop_timeout."
        )
        log.warning(message, service_of(service), seconds)


def stop_one(service: Container, seconds: int) -> bool:
    """Returns whether it had to be killed, and may have lost something by that."""
    message = ["Waiting up to %s s for the service %s to stop", seconds, service_of(service)]
    notice = threading.Timer(QUIET_TIME, log.info, message)
    notice.start()
    try:
        service.engine.api.stop(service, seconds)  # also a stopped one, which the engine may be about to restart
    finally:
        notice.cancel()
    after = service.engine.api.container(service.id) if service.state != "stopped" and _keeps_data(service) else None
    return bool(after and after.exit_status == KILLED)


def stop_time(service: Container) -> int:
    """Returns the seconds that it was created with."""
    return service.stop_time or (STOP_TIME if _keeps_data(service) else SHORT_STOP_TIME)


def _keeps_data(service: Container) -> bool:
    """An image's own volumes are anonymous, and go with the container."""
    return any(each.type == "bind" or each.source.startswith(f"{box_of(service)}-") for each in service.mounts)


def stop_strays(engine: Engine, containers: Iterable[Container]) -> None:
    """Stops the services among these containers whose box has been stopped or removed."""
    for name in set(filter(None, map(box_of, containers))):
        if not (box := engine.api.container(name)) or box.state == "stopped":
            stop(engine, name)


def start_again(engine: Engine, box: str, services: Collection[str]) -> None:
    """Starts these services as they were, if the box is running. It does not wait until they are ready."""
    owner = engine.api.container(box)
    for name, service in of_box(engine, box).items() if owner and owner.state != "stopped" else ():
        if name in services:
            try:
                engine.api.start(service.id)
            except StepFailed as error:
                log.warning("The service %s did not start again: %s. Run: %s", name, error.message, advise("up"))


def remove(engine: Engine, box: str) -> None:
    """Removes the containers, and keeps the data. Podman cannot remove a box until they are gone."""
    for service in reversed(of_box(engine, box).values()):
        remove_one(service)


def remove_one(service: Container, seconds: int = 0) -> None:
    stop_or_warn(service, seconds)
    owned.remove_container(service.engine, labels.SERVICE, service.name, with_anonymous_volumes=True)
