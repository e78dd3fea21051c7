"""Throwaway services with a copy of the data, for the [[checks]] that an upgrade has to pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.project.approved import ApprovedProject
from pibox.system.engine import owned, spec
from pibox.system.engine.objects import Container, Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import LONG
from pibox.targets.container import writers
from pibox.targets.container.lookup import find_box
from pibox.targets.container.services import containers, data, readiness
from pibox.targets.container.services.spec import container_for
from pibox.targets.container.services.starting import obtain_images
from pibox.targets.container.volume.helper import Helper

COPY = "/pibox-service-data"


def are_needed(project: ApprovedProject) -> bool:
    """On the host's network a copy would find its port in use, and the checks reach the box's own services."""
    config = project.config
    if not (config.services and any(check.run for check in config.checks)):
        return False
    box = find_box(project.workspace)
    return not (box and box.network == "host" and box.state != "stopped" and not config.seal)


def data_mounts(project: ApprovedProject) -> list[Mount]:
    """The stand-in for the box holds each copy as an anonymous volume, so that the copy is deleted with it."""
    obtain_images(project)
    with_data = (name for name, service in data.services_of(project).items() if service.data)
    return [Mount("volume", "", f"{COPY}/{name}", no_copy=True) for name in with_data]


@contextmanager
def running(project: ApprovedProject, like_the_box: ContainerSpec, stand_in: Container) -> Iterator[None]:
    """Yields once each service is ready on the network of `stand_in`, which was created from `like_the_box`."""
    volumes = {mount.target: mount.source for mount in stand_in.mounts}
    _copy_data(project, like_the_box.image, volumes)
    mounts = [each for each in like_the_box.mounts if not each.target.startswith(f"{COPY}/")]
    box = replace(
        like_the_box,
        workdir=str(project.workspace.folder),
        mounts=[mount._replace(source=mount.source or volumes[mount.target]) for mount in mounts],
        extra=[f"--pids-limit={project.config.box.pids}", f"--shm-size={project.config.box.shm}"],
    )
    with ExitStack() as stack:
        for name, service in data.services_of(project).items():
            wanted = container_for(service, box, stand_in.id, volumes.get(f"{COPY}/{name}", ""))
            started = spec.launch(
                project.engine, stack.enter_context(owned.throwaway(project.engine, "rehearsal", wanted))
            ).text
            if problem := readiness.wait(project.engine, name, service, started, is_new=True):
                raise StepFailed("upgrade-failed", f"Your [[checks]] could not be run on the upgrade. {problem}")
        yield


def _copy_data(project: ApprovedProject, image: str, copies: dict[str, str]) -> None:
    box = project.workspace.name
    for name, volume in data.of_box(project.engine, box).items():
        if copy := copies.get(f"{COPY}/{name}"):
            with writers.stopped(
                project, [each for own, each in containers.of_box(project.engine, box).items() if own == name]
            ):
                helper = Helper(project.engine, image, volume, [Mount("volume", copy, COPY, no_copy=True)])
                helper.reading.run("cp", "--archive", f"{BOX_HOME}/.", COPY, timeout=LONG)
