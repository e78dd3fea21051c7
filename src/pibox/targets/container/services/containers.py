"""Finds, stops and removes the services of a box. Nothing here needs the config."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.system.engine import docker_api, labels, owned
from pibox.system.engine.objects import Container

log = logging.getLogger(__name__)


def name_of(box: str, service: str) -> str:
    return f"{box}-service-{service}"


def of_box(box: str) -> dict[str, Container]:
    """Returns the container of each service by the service's name, in the order in which they last started."""
    found = sorted(docker_api.containers(label=f"{labels.SERVICE}={box}"), key=_start_time)
    prefix = name_of(box, "")
    return {each.name.removeprefix(prefix): each for each in found if each.name.startswith(prefix)}


def box_of(container: Container) -> str | None:
    """Returns the name of the box, if this is a service. A box is none, whatever labels it has from its image."""
    return None if labels.WORKSPACE in container.labels else container.labels.get(labels.SERVICE)


def is_attached(service: Container, box: Container) -> bool:
    """Whether the service has the box's present network. A box gets a new one at each start."""
    is_later = _start_time(service) >= _start_time(box)
    return box.state != "stopped" and service.labels.get(labels.SERVICE_OF) == box.id and is_later


def _start_time(container: Container) -> datetime:
    return datetime.fromisoformat(container.started_at)


def stop(box: str) -> None:
    _stop(of_box(box).values())


def _stop(services: Iterable[Container]) -> None:
    for service in reversed(list(services)):  # also a stopped one, which the engine may be about to restart
        docker_api.stop(service)


def stop_strays(containers: Iterable[Container]) -> None:
    """Stops the services among these containers whose box has been stopped or removed."""
    for name in set(filter(None, map(box_of, containers))):
        if not (box := docker_api.container(name)) or box.state == "stopped":
            stop(name)


def start_again(box: str, services: Collection[str]) -> None:
    """Starts these services as they were, if the box is running. It does not wait until they are ready."""
    owner = docker_api.container(box)
    for name, service in of_box(box).items() if owner and owner.state != "stopped" else ():
        if name in services:
            try:
                docker_api.start(service.id)
            except StepFailed as error:
                log.warning("The service %s did not start again: %s. Run: %s", name, error.message, advise("up"))


@contextmanager
def stopped(box: str, services: Collection[str]) -> Iterator[list[str]]:
    """Keeps these services stopped for as long as the block lasts. Yields those that then start again."""
    found = {name: each for name, each in of_box(box).items() if name in services} if services else {}
    running = [name for name, each in found.items() if each.state != "stopped"]
    try:
        if running:
            log.info("Stopping %s, so that the data is consistent", ", ".join(running))
        _stop(found.values())
        yield running
    finally:
        if running:
            start_again(box, running)


def remove(box: str) -> None:
    """Removes the containers, and keeps the data. Podman cannot remove a box until they are gone."""
    for service in reversed(of_box(box).values()):
        remove_one(service)


def remove_one(service: Container) -> None:
    docker_api.stop(service)  # so that a database closes its files
    owned.remove_container(labels.SERVICE, service.name, with_anonymous_volumes=True)
