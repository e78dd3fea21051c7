"""Checks an image against a copy of the user's settings and extensions. The real volume is only read."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pibox.core.paths import BOX_HOME
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.system.engine import owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.exec import LONG
from pibox.targets.container import guard
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import find_container
from pibox.targets.container.mounts import workspace_mounts
from pibox.targets.container.readonly_helper import readonly_helper
from pibox.targets.container.services import copies
from pibox.targets.container.spec import granted_mounts
from pibox.targets.container.volume import private
from pibox.verify.probe import Subject
from pibox.verify.report import VerifyReport
from pibox.verify.runner import TIME_LIMIT, verify

COPY = "/pibox-rehearsal"


def rehearse(project: ApprovedProject, image: str, lock: Lock | None, *, custom: bool = True) -> VerifyReport:
    """Runs the checks with the box's own workspace and network, and with copies of its services."""
    mount_plan = workspace_mounts.plan_mounts(project)
    private.create(mount_plan)
    with_services = custom and copies.are_needed(project)
    mounts = [*mount_plan.mounts(), *(copies.data_mounts(project) if with_services else [])]
    with (
        _on_a_copy(project, image, mounts, project.config.box_network, mount_plan) as (named, container),
        copies.running(project, named, container) if with_services else nullcontext(),
    ):
        return verify(_subject(project, container), project, lock, custom=custom)


@contextmanager
def throwaway(project: ApprovedProject, image: str) -> Iterator[Subject]:
    """The container has no network, and can write to nothing that outlives it."""
    mount_plan = workspace_mounts.plan_mounts(project)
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
    guarded: workspace_mounts.MountPlan | None = None,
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
