"""Checks an image against a copy of the user's settings and extensions. The real volume is only read."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.project.lock.file import Lock
from pibox.system.engine import owned, spec
from pibox.system.engine.objects import Container, Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import LONG
from pibox.targets.box import docker, mounts
from pibox.targets.box.mounts import plan_mounts
from pibox.targets.box.seal import box_config, box_variables
from pibox.targets.container import guard, private, services, writers
from pibox.targets.container.box import Box
from pibox.targets.container.helper import Helper, pi_folders
from pibox.targets.container.lookup import find_box, find_container
from pibox.targets.container.service_start import container_of, obtain_images
from pibox.targets.container.spec import granted_mounts
from pibox.verify.probe import Subject
from pibox.verify.runner import TIME_LIMIT, VerifyReport, verify

COPY = "/pibox-rehearsal"
PRINT_ABSENT = 'for path; do [ -e "$path" ] || printf "%s\\0" "$path"; done'
DATA_COPY = "/pibox-service-data"


def rehearse(project: ApprovedProject, image: str, lock: Lock | None, *, custom: bool = True) -> VerifyReport:
    """Runs the checks with the box's own workspace and network, and with copies of its services."""
    mount_plan = plan_mounts(project)
    private.create(mount_plan)
    copied = _services_to_copy(project, lock) if custom else {}
    mounts = [*mount_plan.mounts(), *data_mounts(copied)]
    with_docker = any(isinstance(each, docker.DockerService) for each in copied.values())
    network = project.config.box_network
    with (
        _on_a_copy(project, image, mounts, network, mount_plan, with_docker=with_docker) as (named, container),
        _services_on_copies(project, copied, named, container),
    ):
        return verify(_subject(project, container), project, lock, custom=custom)


@contextmanager
def throwaway(project: ApprovedProject, image: str) -> Iterator[Subject]:
    """The container has no network, and can write to nothing that outlives it."""
    mount_plan = mounts.plan_mounts(project)
    existing = {path: kind for path, kind in mount_plan.private.items() if kind != "absent"}
    mount_plan = mount_plan._replace(private=existing)  # the engine cannot make a folder in a read-only workspace
    private.create(mount_plan)
    with _on_a_copy(project, image, [each._replace(read_only=True) for each in mount_plan.mounts()], "none") as (
        _,
        container,
    ):
        yield _subject(project, container)


def _subject(project: ApprovedProject, container: Box) -> Subject:
    engine = project.engine
    return Subject(engine.exec_as(engine.ids, container.id, str(project.workspace.folder)), *engine.ids)


@contextmanager
def _on_a_copy(
    project: ApprovedProject,
    image: str,
    mounts: list[Mount],
    network: str,
    guarded: mounts.MountPlan | None = None,
    *,
    with_docker: bool = False,
) -> Iterator[tuple[spec.ContainerSpec, Box]]:
    """With `guarded`, the container can write the workspace."""
    granted = [each for each in granted_mounts(project, read_only=True) if not each.target.startswith(f"{BOX_HOME}/")]
    like_the_box = spec.ContainerSpec(
        image,
        ["sleep", str(TIME_LIMIT)],
        private_env=project.config.box.env,
        mounts=[*granted, *mounts, Mount("volume", "", BOX_HOME)],
        network=network,
        extra=["--no-healthcheck", "--rm", "--stop-timeout=0"],
    )
    like_the_box = docker.as_client(like_the_box) if with_docker else like_the_box
    guarding = guard.over(project, guarded, like_the_box) if guarded else nullcontext(like_the_box)
    with guarding as wanted, owned.throwaway(project.engine, "rehearsal", wanted.for_user(project.engine.ids)) as named:
        container = find_container(project.engine, spec.create(project.engine, named))
        assert container
        if project.engine.api.volume(project.volume):
            home = next(mount for mount in container.mounts if mount.target == BOX_HOME)
            readonly_helper(project, image, home._replace(target=COPY)).reading.call(
                "transfer.rehearse", timeout=LONG, folder=COPY
            )
        project.engine.api.start(container.id)
        yield named, container


def readonly_helper(project: ApprovedProject, image: str | None, *more_mounts: Mount) -> Helper:
    """Returns the helper. Without an `image` it has no packages. If there is no volume yet, it gets an empty one."""
    helper = Helper(
        project.engine,
        image or tools_image(project),
        project.volume if project.engine.api.volume(project.volume) else None,
    )
    mounts = [*granted_mounts(project, read_only=True), *plan_mounts(project).read_only_mounts()]
    # The engine cannot make a new mount point on a read-only volume.
    if in_home := [mount.target for mount in mounts if mount.target.startswith(f"{BOX_HOME}/")]:
        absent = os.fsdecode(helper.reading.run("sh", "-c", PRINT_ABSENT, "sh", *in_home).stdout).split("\0")
        mounts = [mount for mount in mounts if mount.target not in absent]
    seal = {"PIBOX_SEAL": box_variables(box_config(project)).get("PIBOX_SEAL", "")}
    return replace(helper, mounts=[*mounts, *more_mounts], env=pi_folders(project) | seal)


def _services_to_copy(project: ApprovedProject, lock: Lock | None) -> dict[str, Service]:
    """On the host's network a copy would find its port in use, and the checks reach the box's own services."""
    config = project.config
    if not any(check.run for check in config.checks):
        return {}
    obtain_images(project, lock)
    found, box = services.services_of(project, lock), find_box(project.workspace)
    if box and box.network == "host" and box.state != "stopped" and not config.seal:
        return {name: each for name, each in found.items() if isinstance(each, docker.DockerService)}
    return found


def data_mounts(copied: dict[str, Service]) -> list[Mount]:
    """The stand-in for the box holds each copy as an anonymous volume, so that the copy is deleted with it."""
    return [Mount("volume", "", f"{DATA_COPY}/{name}", no_copy=True) for name, each in copied.items() if each.data]


@contextmanager
def _services_on_copies(
    project: ApprovedProject, copied: dict[str, Service], like_the_box: ContainerSpec, stand_in: Container
) -> Iterator[None]:
    """Yields once each service is ready on the network of `stand_in`, which was created from `like_the_box`."""
    volumes = {mount.target: mount.source for mount in stand_in.mounts}
    _copy_data(project, like_the_box.image, volumes)
    mounts = [each for each in like_the_box.mounts if not each.target.startswith(f"{DATA_COPY}/")]
    box = replace(
        like_the_box,
        workdir=str(project.workspace.folder),
        mounts=mounts,
        extra=[f"--pids-limit={project.config.box.pids}", f"--shm-size={project.config.box.shm}"],
    )
    if copied:
        services.give_names(stand_in, copied)
    with ExitStack() as stack:
        for name, service in copied.items():
            wanted = container_of(project, service, box, stand_in, volumes.get(f"{DATA_COPY}/{name}", ""))
            if not service.image:
                wanted = replace(wanted, processes_of=box.processes_of)
            started = spec.launch(
                project.engine, stack.enter_context(owned.throwaway(project.engine, "rehearsal", wanted))
            ).text
            if problem := services.wait_until_ready(project.engine, name, service, started, is_new=True):
                raise StepFailed("upgrade-failed", f"Your [[checks]] could not be run on the upgrade. {problem}")
        yield


def _copy_data(project: ApprovedProject, image: str, copies: dict[str, str]) -> None:
    box = project.workspace.name
    for name, volume in services.data_volumes(project.engine, box).items():
        if copy := copies.get(f"{DATA_COPY}/{name}"):
            with writers.stopped(
                project, [each for own, each in services.of_box(project.engine, box).items() if own == name]
            ):
                helper = Helper(project.engine, image, volume, [Mount("volume", copy, DATA_COPY, no_copy=True)])
                helper.reading.run("cp", "--archive", f"{BOX_HOME}/.", DATA_COPY, timeout=LONG)
