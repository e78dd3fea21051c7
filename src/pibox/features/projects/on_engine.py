"""The containers in which `setup --from` reads an old set-up, and tries it."""

from collections.abc import Sequence

from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.system.engine import owned
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import Exec
from pibox.targets.container.helper import Helper


def volume_reader(project: ApprovedProject, volume: str) -> Exec:
    return Helper(project.engine, tools_image(project), volume).reading


def bare_shell(project: ApprovedProject, image: str, arguments: Sequence[str]) -> Exec:
    """Returns `sh` with these arguments, in a container that has no network, mount or key."""
    container = ContainerSpec(image, arguments, entrypoint="/bin/sh", user=(1000, 1000), extra=["--no-healthcheck"])
    return owned.one_off(project.engine, "old-pi", container)
