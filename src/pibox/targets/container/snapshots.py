"""A box's checkpoints are on a volume of their own, which only its keeper and short-lived helpers mount."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.engine import labels, owned
from pibox.system.engine.objects import Container, Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets import snapshot_state
from pibox.targets.container import guard, guard_report, writers
from pibox.targets.container.lookup import end_snapshot_helpers
from pibox.targets.container.mounts import workspace_mounts
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.guard.plan import UNDO, UNDO_SIGNAL
from pibox_entry.protocol import PROGRAM
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope

FOLDER = "/run/pibox/snapshots"
STORE = f"{FOLDER}/store"


def volume_of(workspace: Workspace) -> str:
    """All boxes of a workspace share it, so that a file which their worktrees have in common is stored once."""
    return f"{workspace._replace(box=None).name}-snapshots"


def container(workspace: Workspace, image: str, mounts: Sequence[Mount]) -> ContainerSpec:
    """Returns a container that has the store. It runs as the user, so it can read and write no more than the box."""
    owned.create_volume(workspace.engine, labels.SNAPSHOTS, volume := volume_of(workspace), str(workspace.main_folder))
    return ContainerSpec(
        image,
        entrypoint=PROGRAM,
        user=workspace.engine.ids,
        mounts=[*mounts, Mount("volume", volume, FOLDER)],
        extra=["--no-healthcheck", "--tmpfs=/tmp:mode=1777"],  # git's temporary files must fit on a full disk too
    )


def undo_signal(workspace: Workspace) -> Mount:
    folder = str(guard_report.approvals_of(workspace) / UNDO)
    workspace.machine.run(["sh", "-c", 'umask 077; mkdir -p -- "$0"', folder], timeout=60)
    return Mount("bind", folder, UNDO_SIGNAL)


class VolumeSnapshots:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def scope(self) -> Scope | None:
        return snapshot_state.remembered_scope(self.workspace)

    @contextmanager
    def helper(self, scope: Scope, project: ApprovedProject, *, writes: str = "") -> Iterator[SnapshotHelper]:
        mount_plan = workspace_mounts.plan_without_config(self.workspace, scope.git_folder, scope.left_out)
        mounts = mount_plan.read_only_mounts()
        if writes == WORKSPACE:
            mounts = [*mount_plan.mounts(), undo_signal(self.workspace)]
        if project.engine.api.volume(scope.volume):
            mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=writes != HOME, no_copy=True))
        elif writes == HOME:
            raise StepFailed("no-volume", f"There is no volume {scope.volume}.", f"First run: {advise('up')}")
        wanted = container(self.workspace, tools_image(project), mounts)
        with ExitStack() as stack:
            if writes == WORKSPACE and not guard.is_running(self.workspace):  # what comes back may be the agent's
                wanted = stack.enter_context(guard.over(project, mount_plan, wanted))
            yield SnapshotHelper(owned.one_off(project.engine, "snapshots", wanted)._replace(entry=()), STORE, STORE)

    def has_writers(self, scope: Scope, part: str) -> bool:
        return bool(writers.services_writing(self.workspace.engine, lambda each: _writes(each, scope, part)))

    def without_writers(self, scope: Scope, part: str, project: ApprovedProject) -> AbstractContextManager[None]:
        return writers.stopped(
            project, writers.services_writing(project.engine, lambda each: _writes(each, scope, part))
        )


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


def delete(workspace: Workspace) -> str | None:
    """Deletes all checkpoints of the workspace, and returns the volume that held them."""
    volume = volume_of(workspace)
    if not workspace.engine.api.volume(volume):
        return None
    end_snapshot_helpers(workspace.engine, volume)
    if not owned.remove_volume(workspace.engine, labels.SNAPSHOTS, volume):
        hint = f"To delete it, run: {workspace.engine.program} volume rm {volume}"
        raise StepFailed("name-taken", f"The volume {volume} is kept, because it lacks pibox's label.", hint)
    return volume
