"""A container as a target."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import PiboxError, Unreachable
from pibox.core.operation import Operation
from pibox.core.paths import PYTHON
from pibox.image import build as images
from pibox.image import side_builds
from pibox.image.build import BuiltImage
from pibox.image.resolver import pin
from pibox.image.tools import tools_image, trusted_base
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import DEFAULT_BASE
from pibox.project.lock.file import Lock
from pibox.project.lock.pair import current_lock
from pibox.project.pinning import LockOptions, Pinning
from pibox.project.workspace import Workspace
from pibox.system.engine import owned
from pibox.system.engine.objects import Container
from pibox.system.exec import Exec
from pibox.system.machine.ssh import clear_uploads
from pibox.targets import up_cache
from pibox.targets.box.seal import box_config
from pibox.targets.container import confinement, diagnosis, gateway, in_place, lookup, private, services, status, volume
from pibox.targets.container.helper import Helper, pi_folders
from pibox.targets.container.instance import RunningBox
from pibox.targets.container.lookup import existing_box, find_box, work_in
from pibox.targets.container.rehearsal import rehearse, throwaway
from pibox.targets.container.relocation import Relocation
from pibox.targets.container.replacement import Replacement, remove_box
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.start import start
from pibox.targets.container.verification import verify_box
from pibox.targets.container.volume import unfinished_on_volumes, volume_mutex
from pibox.targets.diagnosis import Finding
from pibox.targets.protocol import Build, Log, Report, Status
from pibox.verify.probe import Probe, Subject
from pibox.verify.runner import HostFacts, VerifyReport

log = logging.getLogger(__name__)


class ContainerTarget:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.machine, self.engine = workspace, workspace.machine, workspace.engine

    @contextmanager
    def mutex(self) -> Iterator[list[Operation[Any]]]:
        owned.remove_abandoned(self.engine)
        recovered: list[Operation[Any]] = [*Replacement.recover_abandoned(self.engine, workspace=self.workspace.name)]
        recovered += Relocation.recover_abandoned(self.engine, new=str(self.workspace.root))
        for name in {each.volume for each in unfinished_on_volumes(self.engine, workspace=self.workspace.name)}:
            try:
                with volume_mutex(self.engine, name) as on_volume:
                    recovered += on_volume
            except PiboxError as error:  # `down` or a build may be the way out. No box starts until it is recovered
                log.warning("%s", error.message)
        with side_builds.allowed():
            yield recovered

    def prepare(self, project: ApprovedProject, *, dry_run: bool = False) -> None:
        if self.workspace.box:
            lookup.require_not_lost(self.workspace, find_box(self.workspace))
        if project.config.box.private and not dry_run:
            private.remove_orphans(self.workspace)
        require_startable(project, only_look=dry_run)
        if not (dry_run or project.users_base or project.base == DEFAULT_BASE):
            trusted_base(project)  # which may need an approval, and that should come before a build

    def resolve(self, project: ApprovedProject, options: LockOptions) -> Pinning:
        is_upgrade = options.moving and not options.whole and not options.dry_run
        if is_upgrade and project.config.image.from_:
            problem = (
                "names a prebuilt image, which cannot be upgraded. Run `pibox lock --update`, and push a new image"
            )
            raise project.refusal(["image", "from"], problem)
        return pin(project, options)

    def build(self, pinning: Pinning) -> Build:
        if box_config(pinning.project).seal and not find_box(self.workspace) and not pinning.project.config.image.from_:
            gateway.build_meanwhile(pinning.project)
        if pinning.project.config.box.docker and not services.of_box(self.engine, self.workspace.name):
            side_builds.start(self.engine, partial(tools_image, pinning.project, kind="docker"))
        image = images.build(pinning.project, pinning.new)
        if image.built:  # perhaps from a new base image, which the cache cannot see
            up_cache.invalidate(self.workspace)
        return Build(*image)

    def without_a_build(self, pinning: Pinning) -> Build | None:
        recipe = None if pinning.lacks_provided else images.known_recipe(pinning.project, pinning.new)
        return Build(*image) if recipe and (image := in_place.give_defaults(recipe)) else None

    def extend(self, before: ApprovedProject, old: Lock | None, after: ApprovedProject, new: Lock) -> bool:
        was, now = images.known_recipe(before, old), images.known_recipe(after, new)
        return bool(was and now and in_place.give_additions(was, now))

    def probe(
        self, build: Build, project: ApprovedProject, lock: Lock | None, *, user_files: bool, custom: bool
    ) -> VerifyReport:
        if user_files:
            return rehearse(project, build.id, lock, custom=custom)
        return images.probe(build.id, project, lock)

    def throwaway(self, build: Build, project: ApprovedProject) -> AbstractContextManager[Subject]:
        return throwaway(project, build.id)

    def activate(self, build: Build, project: ApprovedProject, *, force: bool = False) -> RunningBox:
        return start(BoxSpec(project, BuiltImage(*build)), force=force)

    def switch(self, build: Build, project: ApprovedProject) -> RunningBox | None:
        return start(BoxSpec(project, BuiltImage(*build)), force=False) if find_box(self.workspace) else None

    def keep(self, build: Build, project: ApprovedProject, lock: Lock) -> None:
        images.retag(BuiltImage(*build), project, lock)

    def discard(self, build: Build) -> None:
        owned.untag(self.engine, build.tag)

    def remove(self, *, dry_run: bool) -> Report | None:
        if not dry_run:
            clear_uploads(self.machine)
        box = find_box(self.workspace)
        if box and not dry_run and (work := work_in(box)):
            log.warning("Ending what runs in the box: %s", work[0][:60])
        if not dry_run:
            remove_box(self.workspace)
        return box and Report([f"remove {box.name}, and keep its volume {box.label('volume')}"])

    def current(self, project: ApprovedProject) -> tuple[Build | None, bool]:
        box, image = find_box(self.workspace), images.current_image(project)
        if box and box.update and in_place.image_for(project, box) and (lock := current_lock(project)):
            return Build(*(image or images.build(project, lock))), box.update.tag == images.current_tag(project)
        if box and box.speaks_our_protocol:
            return Build(box.image_id, box.label("tag")), bool(image and image.id == box.image_id and not box.update)
        return image and Build(*image), image is not None and not box

    def build_in_use(self) -> str | None:
        return box.image_id if (box := find_box(self.workspace)) else None

    def has_revoked_access(self, project: ApprovedProject) -> bool:
        box = find_box(self.workspace)
        return bool(box and not confinement.is_confined(BoxSpec(project, BuiltImage(box.image_id, "")), box))

    def unfinished(self, project: ApprovedProject) -> list[Operation[Any]]:
        return [
            *Replacement.abandoned(self.engine, workspace=self.workspace.name),
            *volume.unfinished_on_volumes(self.engine, volume=project.volume),
        ]

    def status(self, project: ApprovedProject, *, plan: bool = False) -> Status:
        return status.plan(project) if plan else status.status(project)

    def running(self) -> RunningBox:
        return RunningBox(self.workspace, existing_box(self.workspace, running=True))

    def verify(self, project: ApprovedProject, known: HostFacts, *, connect: bool, probe: Probe | None) -> VerifyReport:
        return verify_box(project, known, connect=connect, probe=probe)

    def home(self, project: ApprovedProject, *, may_build: bool = False) -> AbstractContextManager[Exec]:
        box = find_box(self.workspace)
        if box and box.running and box.speaks_our_protocol:
            return nullcontext(box.as_user)
        volume, hint = box.label("volume") if box else project.volume, f"Run: {advise('up')}"
        if not self.engine.api.volume(volume):
            raise Unreachable("no-volume", f"{self.workspace.folder} has no box or home volume yet.", hint)
        build, _ = self.current(project)
        if not build and not may_build:
            raise Unreachable("box-absent", "No image has been built yet to read the volume with.", hint)
        image = build.id if build else tools_image(project)
        return nullcontext(Helper(self.engine, image, volume, env=pi_folders(project)).reading)

    def python(self) -> Exec:
        return self.as_user().within(PYTHON)

    def as_user(self) -> Exec:
        return self.running().box.by_name

    def ignores(self, key: str) -> bool:
        return False

    def diagnose(self, project: ApprovedProject | None) -> list[Finding]:
        return diagnosis.diagnose(self.workspace, project)

    def log(self) -> Log:
        return self._log_of(existing_box(self.workspace))

    def service_logs(self) -> dict[str, Log]:
        found = services.of_box(self.engine, self.workspace.name).items()
        return {name: self._log_of(container) for name, container in found}

    def _log_of(self, container: Container) -> Log:
        return Log(Exec(self.machine, [self.engine.program, "logs"], explain=self.engine.failure), container.id)
