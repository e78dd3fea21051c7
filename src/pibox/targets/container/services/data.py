"""The volumes behind services.NAME.data. Each box has its own, and they outlast the service."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.system.engine import labels, owned
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.services.containers import box_of


def services_of(project: ApprovedProject) -> dict[str, Service]:
    """Returns the config's services. One without `data` keeps the folder that its image declares for that."""
    return {
        name: service.model_copy(update={"data": service.data or _declared(project.engine, service)})
        for name, service in project.config.services.items()
    }


def _declared(engine: Engine, service: Service) -> str | None:
    """Some images also declare a volume for their config or their logs."""
    image = engine.api.image(service.image) if service.image else None
    folders = map(posixpath.normpath, image.volumes if image else ())
    return min(folders, key=lambda path: (not re.search("data|/lib/", path), len(path), path), default=None)


def require_kept(project: ApprovedProject) -> None:
    """The engine would put a volume of its own over that part of the data, and delete it with the container."""
    for name, service in project.config.services.items():
        if service.data and (inner := _declared(project.engine, service)) and Path(service.data) in Path(inner).parents:
            message = f"The image of the service {name} keeps its data in {inner}, which would not be on its volume."
            raise StepFailed("service-data", message, f'Set services.{name}.data = "{inner}", or remove that key.')


def volume_of(box: str, service: str) -> str:
    return f"{box}-data-{service}"


def of_box(engine: Engine, box: str) -> dict[str, str]:
    """Returns each volume by its service's name, also for services that are no longer in the config."""
    prefix = volume_of(box, "")
    names = sorted(each.name for each in engine.api.volumes() if each.labels.get(labels.SERVICE_DATA) == box)
    return {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}


def create(engine: Engine, box: str, service: str) -> str:
    """Creates the volume if it is missing, and returns its name."""
    name = volume_of(box, service)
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
