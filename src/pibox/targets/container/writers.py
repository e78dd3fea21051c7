"""The one step that stops whatever writes to some data, before `backup`, `down` or `undo` relies on that data."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pibox.core.errors import Interrupted, StepFailed
from pibox.project.approved import ApprovedProject
from pibox.system.engine import labels
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.objects import Container
from pibox.targets.container.lookup import containers_on
from pibox.targets.container.services import containers, data, readiness
from pibox.targets.container.services.spec import stop_time

log = logging.getLogger(__name__)


def stop(project: ApprovedProject, services: Sequence[Container]) -> None:
    """Stops all of these services, and then fails if one had to be killed. The config says how long each may take."""
    killed = []
    for service in reversed(services):
        name, box = containers.service_of(service), containers.box_of(service)
        configured = data.services_of(project).get(name) if box == project.workspace.name else None
        seconds = stop_time(configured) if configured else containers.stop_time(service)
        if containers.stop_one(service, seconds):
            killed.append((name, seconds))
    if killed:
        name, seconds = killed[0]
        message = (
            f"The service {name} did not stop within {seconds} s, so it was killed. It may not have saved its data."
        )
        hint = (
            f"If it needs longer, raise services.{name}.stop_timeout. If it ignores the signal, start it with `exec`."
        )
        raise StepFailed("service-killed", message, hint)


@contextmanager
def stopped(project: ApprovedProject, services: Sequence[Container]) -> Iterator[None]:
    """Keeps the services stopped for as long as the block lasts. Those that were running then start again."""
    running = [each for each in services if each.state != "stopped"]
    if running:
        log.info("Stopping %s, so that the data is consistent", ", ".join(map(containers.service_of, running)))
    try:
        try:
            stop(project, services)
        except (KeyboardInterrupt, Interrupted):  # the engine goes on stopping it, so a start now would do nothing
            with suppress(StepFailed):
                stop(project, services)
            raise
        yield
    finally:
        for service in running:
            containers.start_again(project.engine, str(containers.box_of(service)), [containers.service_of(service)])
    for service in running:
        configured = project.config.services.get(name := containers.service_of(service))
        if not (configured and containers.box_of(service) == project.workspace.name and _is_running(service)):
            continue
        if problem := readiness.wait(project.engine, name, configured, service.id, is_new=True):
            log.warning("%s", problem)


def _is_running(container: Container) -> bool:
    return bool((now := container.engine.api.container(container.id)) and now.running)


def services_writing(engine: Engine, is_written_by: Callable[[Container], bool]) -> list[Container]:
    """Returns the services of any box for which this holds, in the order in which they started."""
    found = (each for each in engine.api.containers(label=labels.SERVICE) if containers.box_of(each))
    return sorted(filter(is_written_by, found), key=containers.start_time)


@contextmanager
def paused(engine: Engine, volume: str) -> Iterator[bool]:
    """Freezes the boxes and services on a home volume, which ends no work. Yields whether any could be frozen."""
    frozen = []
    try:
        for each in (each for each in containers_on(engine, volume) if each.running and each.has_home(volume)):
            with suppress(StepFailed):  # rootless Podman cannot always pause
                if each.label("workspace") or containers.box_of(each):
                    frozen.append(each)
                    engine.api.pause(each.id)
        yield bool(frozen)
    finally:
        for each in frozen:
            with suppress(StepFailed):  # another command may have needed it
                engine.api.unpause(each.id)
