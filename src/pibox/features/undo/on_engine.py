"""Reaches a box's checkpoints through short-lived helpers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.features.undo.snapshots import SnapshotHelper
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.engine import labels, owned
from pibox.system.engine.objects import Container, Mount
from pibox.targets.box.mounts import plan_without_config
from pibox.targets.container import guard, keeper, writers
from pibox.targets.container.keeper import STORE, store_container, store_volume, undo_signal
from pibox.targets.container.lookup import end_snapshot_helpers
from pibox_entry.snapshots.scope import HOME, WORKSPACE, Scope


class VolumeSnapshots:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def scope(self) -> Scope | None:
        return keeper.remembered_scope(self.workspace)

    @contextmanager
    def helper(self, scope: Scope, project: ApprovedProject, *, writes: str = "") -> Iterator[SnapshotHelper]:
        mount_plan = plan_without_config(self.workspace, scope.git_folder, scope.left_out)
        mounts = mount_plan.read_only_mounts()
        if writes == WORKSPACE:
            mounts = [*mount_plan.mounts(), undo_signal(self.workspace)]
        if project.engine.api.volume(scope.volume):
            mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=writes != HOME, no_copy=True))
        elif writes == HOME:
            raise StepFailed("no-volume", f"There is no volume {scope.volume}.", f"First run: {advise('up')}")
        wanted = store_container(self.workspace, tools_image(project), mounts)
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


def delete_store(workspace: Workspace) -> str | None:
    """Deletes all checkpoints of the workspace, and returns the volume that held them."""
    volume = _delete_volume(workspace)
    keeper.forget_scopes(workspace)
    return volume


def _delete_volume(workspace: Workspace) -> str | None:
    volume = store_volume(workspace)
    if not workspace.engine.api.volume(volume):
        return None
    end_snapshot_helpers(workspace.engine, volume)
    if not owned.remove_volume(workspace.engine, labels.SNAPSHOTS, volume):
        hint = f"To delete it, run: {workspace.engine.program} volume rm {volume}"
        raise StepFailed("name-taken", f"The volume {volume} is kept, because it lacks pibox's label.", hint)
    return volume
