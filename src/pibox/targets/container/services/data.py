"""The volumes behind services.NAME.data. Each box has its own, and they outlast the service."""

from collections.abc import Iterable

from pibox.core.errors import StepFailed
from pibox.system.engine import docker_api, docker_cli, labels, owned
from pibox.targets.container.services.containers import box_of


def volume_of(box: str, service: str) -> str:
    return f"{box}-data-{service}"


def of_box(box: str) -> dict[str, str]:
    """Returns each volume by its service's name, also for services that are no longer in the config."""
    prefix = volume_of(box, "")
    names = sorted(each.name for each in docker_api.volumes() if each.labels.get(labels.SERVICE_DATA) == box)
    return {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}


def create(box: str, service: str) -> str:
    """Creates the volume if it is missing, and returns its name."""
    name = volume_of(box, service)
    if not owned.create_volume(labels.SERVICE_DATA, name, box) and not owned.has_volume(labels.SERVICE_DATA, name):
        message = f"A volume that pibox did not create has the name {name}, which the service {service} needs."
        raise StepFailed("name-taken", message, "pibox leaves it alone. Give the service another name.")
    return name


def require_unshared(box: str, volumes: Iterable[str], *, also_by_stopped: bool = False) -> None:
    """Refuses data that a container other than the box's services is using."""
    for volume in volumes:
        for user in docker_api.containers(volume=volume):
            if box_of(user) != box and (also_by_stopped or user.state != "stopped"):
                message = f"The container {user.name}, which is not a service of this box, is using {volume}."
                command = f"{docker_cli.program()} {'rm --force' if also_by_stopped else 'stop'} {user.name}"
                raise StepFailed("volume-busy", message, f"The data is unchanged. First run: {command}")
