"""A box's snapshots are on a volume of their own, which only short-lived helpers mount."""

import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, docker_cli, labels, owned, spec
from pibox.system.engine.info import host_ids
from pibox.system.engine.objects import Container, Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.container import writers
from pibox.targets.container.lookup import all_boxes, end_snapshot_helpers
from pibox.targets.container.mounts import git, workspace_mounts
from pibox.targets.container.processes import work_in
from pibox.targets.container.volume.helper import PYTHON, pi_folders
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope

FOLDER = "/run/pibox/snapshots"
MAIN = "import sys; sys.path.append('/opt/pibox/lib'); from pibox_entry.snapshots.commands import main; main()"


def volume_of(workspace: Workspace) -> str:
    """All boxes of a workspace share it, so that a file which their worktrees have in common is stored once."""
    return f"{workspace._replace(box=None).name}-snapshots"


class VolumeSnapshots:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def scope(self, project: ApprovedProject) -> Scope:
        folder = self.workspace.folder
        left_out = [str(folder / path) for path in (*project.config.box.private, *project.hidden)]
        named = pi_folders(project).get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
        agent = posixpath.normpath(posixpath.join(BOX_HOME, named.removeprefix("~/")))
        return Scope(str(folder), git.look(self.workspace).common, left_out, BOX_HOME, agent, project.volume)

    def beside_pi(self, scope: Scope, project: ApprovedProject) -> SnapshotHelper:
        marks = {labels.HELPER: "1", labels.SNAPSHOTS: volume_of(self.workspace)}
        return _helper(replace(self._container(scope, project, writes=""), labels=marks))

    @contextmanager
    def helper(self, scope: Scope, project: ApprovedProject, *, writes: str = "") -> Iterator[SnapshotHelper]:
        with owned.throwaway("snapshots", self._container(scope, project, writes)) as named:
            yield _helper(named)

    def _container(self, scope: Scope, project: ApprovedProject, writes: str) -> ContainerSpec:
        """It runs as the user, so it can read and write no more than the box."""
        image, volume = tools_image(project), volume_of(self.workspace)
        owned.create_volume(labels.SNAPSHOTS, volume, str(self.workspace.main_folder))
        mount_plan = workspace_mounts.plan_without_config(self.workspace, scope.git_folder, scope.left_out)
        mounts = mount_plan.mounts() if writes == WORKSPACE else mount_plan.read_only_mounts()
        if docker_api.volume(scope.volume):
            mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=writes != HOME, no_copy=True))
        elif writes == HOME:
            raise StepFailed("no-volume", f"There is no volume {scope.volume}.", f"First run: {advise('up')}")
        return ContainerSpec(
            image,
            ["-IS", "-X", "utf8", "-c", MAIN],
            entrypoint=PYTHON,
            user=host_ids(),
            mounts=[*mounts, Mount("volume", volume, FOLDER)],
            extra=["--rm", "--interactive", "--log-driver=none", "--no-healthcheck"],
        )

    def work_on(self, scope: Scope, part: str) -> str | None:
        for box in (box for box in all_boxes() if not box.is_run):
            if _writes(box, scope, part) and (work := work_in(box)):
                return f"The box {box.label('box') or box.name} is busy with `{work[0][:80]}`."
        return None

    def without_writers(self, scope: Scope, part: str, project: ApprovedProject) -> AbstractContextManager[None]:
        return writers.stopped(project, writers.services_writing(lambda each: _writes(each, scope, part)))


def _writes(container: Container, scope: Scope, part: str) -> bool:
    places, writable = (
        [scope.volume] if part == HOME else scope.roots(WORKSPACE),
        [each for each in container.mounts if not each.read_only],
    )
    # Docker Desktop reports the source of a bind mount under another path. The target is the host's.
    written = [each.source for each in writable] + [each.target for each in writable if each.type == "bind"]
    return any(_overlap(path, place) for path in written for place in places)


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")


def _helper(container: ContainerSpec) -> SnapshotHelper:
    with spec.arguments(container) as words:
        return SnapshotHelper([docker_cli.program(), "run", *words], f"{FOLDER}/store", "/usr/bin/restic")


def delete(workspace: Workspace) -> str | None:
    """Deletes all snapshots of the workspace, and returns the volume that held them."""
    volume = volume_of(workspace)
    if not docker_api.volume(volume):
        return None
    end_snapshot_helpers(volume)
    if not owned.remove_volume(labels.SNAPSHOTS, volume):
        hint = f"To delete it, run: {docker_cli.program()} volume rm {volume}"
        raise StepFailed("name-taken", f"The volume {volume} is kept, because it lacks pibox's label.", hint)
    return volume
