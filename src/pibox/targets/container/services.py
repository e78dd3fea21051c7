"""Finds, waits for, stops and removes the services of a box. Their data is on volumes that outlast them."""

import logging
import math
import posixpath
import re
import signal
import threading
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.project.lock.file import Lock
from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.objects import Container
from pibox.system.exec import Exec
from pibox.targets.box.docker import with_docker
from pibox.targets.box.services import (
    LINES_SHOWN,
    OUTPUT_KEPT,
    READY_ANSWER_TIME,
    READY_TIME,
    SHORT_STOP_TIME,
    STOP_TIME,
    ready_command,
)

log = logging.getLogger(__name__)

QUIET_TIME, KILLED = 3, 137
EXIT_LIMIT = 3
RESTART_TIME = 20  # for the engine to restart it
SETTLING_TIME, QUIET_START_TIME = 0.5, 5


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


def services_of(project: ApprovedProject, lock: Lock | None = None) -> dict[str, Service]:
    """Returns the config's services. One without `data` keeps the folder that its image declares for that."""
    return {
        name: service.model_copy(update={"data": service.data or _declared(project.engine, service)})
        for name, service in with_docker(project, lock).items()
    }


def _declared(engine: Engine, service: Service) -> str | None:
    """Some images also declare a volume for their config or their logs."""
    image = engine.api.image(service.image) if service.image else None
    folders = map(posixpath.normpath, image.volumes if image else ())
    return min(folders, key=lambda path: (not re.search("data|/lib/", path), len(path), path), default=None)


def require_kept(project: ApprovedProject) -> None:
    """The engine would put a volume of its own over that part of the data, and delete it with the container."""
    for name, service in with_docker(project).items():
        if service.data and (inner := _declared(project.engine, service)) and Path(service.data) in Path(inner).parents:
            message = f"The image of the service {name} keeps its data in {inner}, which would not be on its volume."
            raise StepFailed("service-data", message, f'Set services.{name}.data = "{inner}", or remove that key.')


def data_volume(box: str, service: str) -> str:
    return f"{box}-data-{service}"


def data_volumes(engine: Engine, box: str) -> dict[str, str]:
    """Returns each volume by its service's name, also for services that are no longer in the config."""
    prefix = data_volume(box, "")
    names = sorted(each.name for each in engine.api.volumes() if each.labels.get(labels.SERVICE_DATA) == box)
    return {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}


def create_data_volume(engine: Engine, box: str, service: str) -> str:
    """Creates the volume if it is missing, and returns its name."""
    name = data_volume(box, service)
    if not owned.create_volume(engine, labels.SERVICE_DATA, name, box) and not owned.has_volume(
        engine, labels.SERVICE_DATA, name
    ):
        message = f"A volume that pibox did not create has the name {name}, which the service {service} needs."
        raise StepFailed("name-taken", message, "pibox leaves it alone. Give the service another name.")
    return name


def require_unshared(engine: Engine, box: str, volumes: Iterable[str], *, also_by_stopped: bool = False) -> None:
    """Refuses data that a container other than the box's services is using."""
    for volume in volumes:
        for user in engine.api.containers(volume=volume):
            if box_of(user) != box and (also_by_stopped or user.state != "stopped"):
                message = f"The container {user.name}, which is not a service of this box, is using {volume}."
                command = f"{engine.program} {'rm --force' if also_by_stopped else 'stop'} {user.name}"
                raise StepFailed("volume-busy", message, f"The data is unchanged. First run: {command}")


def give_names(box: Container, names: Iterable[str]) -> None:
    """Lets each name lead to the loopback. Unlike --add-host, this needs no new box. The services share that file."""
    line = " ".join(["127.0.0.1", *names, "# services of pibox"])
    script = """others=$(/bin/grep -v '# services of pibox$' /etc/hosts); printf '%s\\n' "$others" "$0" >/etc/hosts"""
    box.engine.exec_in(box.id).run("/bin/sh", "-c", script, line)


def exec_in(service: Service, container: Container) -> Exec:
    """Runs commands as the service's user."""
    engine = container.engine
    return (
        engine.exec_in(container.id) if service.image else engine.exec_as(engine.ids, container.id, container.workdir)
    )


def why_not_ready(service: Service, container: Container) -> str | None:
    """Runs the `ready` command once. Without one, a service in the box's image must still have begun its command."""
    if service.image and not service.ready:
        return None
    command = ready_command(service) if service.ready else ["true"]
    status, output = _end_of_output(exec_in(service, container), *command)
    if not status:
        return None
    ending = f"gave no answer in {READY_ANSWER_TIME} s" if status < 0 else f"exited with status {status}"
    return f"`{service.ready or 'true'}` {ending}" + (f": {output.splitlines()[-1][:300]}" if output else "")


def wait_until_ready(
    engine: Engine, name: str, service: Service, container_id: str, *, is_new: bool, on_host: bool = False
) -> str | None:
    """Returns None once the service is ready, or else a problem with the service's last lines."""
    removed = f"The service {name} was removed while it was starting."
    if not (found := engine.api.container(container_id)):
        return removed
    # A service that has had its time does not hold up each later command for as long again.
    age = 0 if is_new else max(0, (datetime.now(UTC) - datetime.fromisoformat(found.started_at)).total_seconds())
    deadline, most_exits = time.monotonic() + READY_TIME - age, EXIT_LIMIT if is_new else found.restarts + 1
    # On the host's network, another program may be answering on the port that this service is about to miss.
    must_last = (is_new or found.restarts > 0) and (on_host or not service.ready)
    pause, last_seen, tell_at = 0.02, time.monotonic(), time.monotonic() + QUIET_START_TIME
    while found and found.restarts < most_exits:
        if found.running:
            last_seen = time.monotonic()
        elif time.monotonic() > last_seen + RESTART_TIME:
            return _with_last_lines(engine, f"The service {name} has exited, and was not restarted", container_id)
        cause = why_not_ready(service, found) if found.running else "It is not running"
        if not cause and must_last and not _lasts(found):
            cause = "It does not stay running"
        if not cause:
            return None
        if time.monotonic() > deadline:
            return _with_last_lines(
                engine, f"The service {name} was not ready within {READY_TIME} s. {cause}", container_id
            )
        if time.monotonic() > tell_at:
            logs, tell_at = advise("logs", "--service", name), math.inf
            log.info("Waiting up to %s s for the service %s. To see its log, run: %s", READY_TIME, name, logs)
        time.sleep(pause := min(pause * 1.3, 1))
        found = engine.api.container(container_id)
    return _with_last_lines(engine, f"The service {name} keeps exiting", container_id) if found else removed


def _lasts(before: Container) -> bool:
    time.sleep(SETTLING_TIME)
    now = before.engine.api.container(before.id)
    return bool(now and now.running and now.run_id == before.run_id)


def _with_last_lines(engine: Engine, problem: str, container_id: str) -> str:
    status, lines = _end_of_output(Exec(engine.machine), engine.program, "logs", f"--tail={LINES_SHOWN}", container_id)
    if status or not lines:
        return f"{problem.rstrip('.')}. It has printed nothing."
    return "\n  ".join([f"{problem.rstrip('.')}. Its last lines were:", *lines.splitlines()])


def _end_of_output(place: Exec, *command: str) -> tuple[int, str]:
    """Returns the status, which is negative after a time-out, and the end of an output of any length."""
    end, place = b"", place._replace(stop_signal=signal.SIGKILL)  # the CLI would answer another signal with a status
    with place.stream(*command, merged=True, timeout=READY_ANSWER_TIME, check=False) as client:
        while block := client.stdout.read(2**16):
            end = (end + block)[-OUTPUT_KEPT:]
        return client.wait(), end.decode("utf-8", "replace").strip()
