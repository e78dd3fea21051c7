"""The one step that stops whatever writes to some data, before `backup`, `down` or `undo` relies on that data."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pibox.core.errors import Interrupted, StepFailed
from pibox.project.approved import ApprovedProject
from pibox.system.engine import Engine, labels
from pibox.system.engine.objects import Container
from pibox.targets.box.services import stop_time
from pibox.targets.container import services
from pibox.targets.container.lookup import containers_on
from pibox.targets.container.services import box_of, service_of, services_of, start_again, stop_one, wait_until_ready

log = logging.getLogger(__name__)


def stop(project: ApprovedProject, chosen: Sequence[Container]) -> None:
    """Stops all of these services, and then fails if one had to be killed. The config says how long each may take."""
    killed = []
    for service in reversed(chosen):
        name, box = service_of(service), box_of(service)
        configured = services_of(project).get(name) if box == project.workspace.name else None
        seconds = stop_time(configured) if configured else services.stop_time(service)
        if stop_one(service, seconds):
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
def stopped(project: ApprovedProject, chosen: Sequence[Container]) -> Iterator[None]:
    """Keeps the services stopped for as long as the block lasts. Those that were running then start again."""
    running = [each for each in chosen if each.state != "stopped"]
    if running:
        log.info("Stopping %s, so that the data is consistent", ", ".join(map(service_of, running)))
    try:
        try:
            stop(project, chosen)
        except (KeyboardInterrupt, Interrupted):  # the engine goes on stopping it, so a start now would do nothing
            with suppress(StepFailed):
                stop(project, chosen)
            raise
        yield
    finally:
        for service in running:
            start_again(project.engine, str(box_of(service)), [service_of(service)])
    for service in running:
        configured = services_of(project).get(name := service_of(service))
        if not (configured and box_of(service) == project.workspace.name and _is_running(service)):
            continue
        if problem := wait_until_ready(project.engine, name, configured, service.id, is_new=True):
            log.warning("%s", problem)


def _is_running(container: Container) -> bool:
    return bool((now := container.engine.api.container(container.id)) and now.running)


def services_writing(engine: Engine, is_written_by: Callable[[Container], bool]) -> list[Container]:
    """Returns the services of any box for which this holds, in the order in which they started."""
    found = (each for each in engine.api.containers(label=labels.SERVICE) if services.box_of(each))
    return sorted(filter(is_written_by, found), key=services.start_time)


@contextmanager
def paused(engine: Engine, volume: str) -> Iterator[bool]:
    """Freezes the boxes and services on a home volume, which ends no work. Yields whether any could be frozen."""
    frozen = []
    try:
        for each in (each for each in containers_on(engine, volume) if each.running and each.has_home(volume)):
            with suppress(StepFailed):  # rootless Podman cannot always pause
                if each.label("workspace") or services.box_of(each):
                    frozen.append(each)
                    engine.api.pause(each.id)
        yield bool(frozen)
    finally:
        for each in frozen:
            with suppress(StepFailed):  # another command may have needed it
                engine.api.unpause(each.id)
