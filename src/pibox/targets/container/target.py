"""A container as a target."""

from collections.abc import Iterator

from pibox.core.advice import advise
from pibox.core.errors import BadInput, Unreachable
from pibox.core.paths import BOX_HOME
from pibox.image import build as images
from pibox.image.build import Image
from pibox.image.resolver import pin
from pibox.image.tools import tools_image
from pibox.project.config.project import Project
from pibox.project.lock.file import Lock
from pibox.project.lock.pinning import LockOptions, Pinning
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, owned
from pibox.system.machine import scripts
from pibox.system.machine.ssh import clear_uploads
from pibox.targets.container import diagnosis, preview, up_cache, worktree
from pibox.targets.container.instance import RunningBox
from pibox.targets.container.lookup import existing_box, find_box
from pibox.targets.container.rehearsal import rehearse
from pibox.targets.container.replacement import remove_box
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.start import start
from pibox.targets.container.verification import verify_box
from pibox.targets.container.volume.helper import Helper
from pibox.targets.diagnosis import Row
from pibox.targets.protocol import Build, Report, Status
from pibox.verify.probe import Probe
from pibox.verify.report import VerifyReport

PYTHON = "/usr/bin/python3"


class ContainerTarget:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def prepare(self, project: Project, *, dry_run: bool = False) -> None:
        worktree.require_not_lost(self.workspace)
        require_startable(project, only_look=dry_run)

    def resolve(self, project: Project, options: LockOptions) -> Pinning:
        is_upgrade = options.moving and not options.whole and not options.dry_run
        if is_upgrade and project.config.image.from_:
            problem = (
                "names a prebuilt image, which cannot be upgraded. Run `pibox lock --update`, and push a new image"
            )
            raise project.refusal(["image", "from"], problem)
        return pin(project, options)

    def build(self, pinning: Pinning) -> Build:
        image = images.build(pinning.project, pinning.new)
        if image.built:  # perhaps from a new base image, which the cache cannot see
            up_cache.invalidate(self.workspace)
        return Build(*image)

    def probe(
        self, build: Build, project: Project, lock: Lock | None, *, user_files: bool, custom: bool
    ) -> VerifyReport:
        if user_files:
            return rehearse(project, build.id, lock, custom=custom)
        return images.probe(build.id, project, lock)

    def activate(self, build: Build, project: Project, *, force: bool = False) -> RunningBox:
        return start(BoxSpec(project, Image(*build)), force=force)

    def switch(self, build: Build, project: Project) -> RunningBox | None:
        return start(BoxSpec(project, Image(*build)), force=False) if find_box(self.workspace) else None

    def keep(self, build: Build, project: Project, lock: Lock) -> None:
        images.retag(Image(*build), project, lock)

    def discard(self, build: Build) -> None:
        if build.verify_report:
            owned.untag(build.tag)

    def remove(self, *, dry_run: bool) -> Report | None:
        if not self.workspace.remote:
            raise BadInput("usage", "uninstall needs --native or --host.", "To remove the local box, run: pibox down")
        if not dry_run:
            clear_uploads()
        box = find_box(self.workspace) if dry_run else remove_box(self.workspace)
        return box and Report([f"remove {box.name}, and keep its volume {box.label('volume')}"])

    def current(self, project: Project) -> tuple[Build | None, bool]:
        box, image = find_box(self.workspace), images.current_image(project)
        if box:
            return Build(box.image_id, box.label("tag")), bool(image and image.id == box.image_id)
        return image and Build(*image), image is not None

    def status(self, project: Project, *, plan: bool = False) -> Status:
        return preview.plan(project) if plan else preview.status(project)

    def running(self) -> RunningBox:
        return RunningBox(self.workspace, existing_box(self.workspace, running=True))

    def verify(self, project: Project, ask: Ask, *, connect: bool, probe: Probe | None) -> VerifyReport:
        return verify_box(project, connect=connect, probe=probe)

    def run_script(self, project: Project, source: str, *arguments: str, may_build: bool = False) -> Iterator[bytes]:
        box = find_box(self.workspace)
        if box and box.running:
            yield from scripts.lines_of([*box.as_user.prefix(), PYTHON], source, *arguments)
            return
        volume = box.label("volume") if box else project.volume
        if not docker_api.volume(volume):
            raise Unreachable(
                "no-volume", f"{self.workspace.folder} has no box or home volume yet.", f"Run: {advise('up')}"
            )
        build, _ = self.current(project)
        if not build and not may_build:
            raise Unreachable(
                "box-absent", "No image has been built yet to read the volume with.", f"Run: {advise('up')}"
            )
        helper = Helper(build.id if build else tools_image(project), volume, env=project.config.box.env)
        with helper.running(["env", f"HOME={BOX_HOME}", PYTHON, "-IS", "-c", source, *arguments]) as running:
            yield from running.process.stdout or ()

    def python(self) -> list[str]:
        container = self.running().box.as_user._replace(container=self.workspace.name)  # the name outlasts a recreate
        return [*container.prefix(["--interactive"]), PYTHON]

    def ignores(self, key: str) -> bool:
        return False

    def diagnose(self, project: Project | None) -> list[Row]:
        return diagnosis.diagnose(self.workspace, project)
