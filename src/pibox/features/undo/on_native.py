"""A native install's checkpoints are in pibox's data folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pibox.features.undo.snapshots import SnapshotHelper
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.native.install import NativeInstall
from pibox_entry.snapshots.scope import Scope, native_store


class FolderSnapshots:
    def __init__(self, workspace: Workspace) -> None:
        install = NativeInstall(workspace)
        self.install, self.data = install, f"{install.facts.data}/pibox"
        self.store = native_store(self.data, str(install.workspace.folder))
        self.old_store = f"{self.data}/snapshots/{install.workspace.name}"

    def scope(self) -> Scope | None:
        there, facts = self.install.machine, self.install.facts
        if not (there.real_path(self.store) or there.real_path(self.old_store)):
            return None
        own = there.real_path(self.data) or self.data  # it may be in the workspace
        return Scope(str(self.install.workspace.folder), None, [own], facts.home, facts.agent)

    @contextmanager
    def helper(self, scope: Scope, project: ApprovedProject, *, writes: str = "") -> Iterator[SnapshotHelper]:
        with self.install.entered() as place:
            yield SnapshotHelper(place, self.store, self.old_store)

    def has_writers(self, scope: Scope, part: str) -> bool:
        return False

    def without_writers(self, scope: Scope, part: str, project: ApprovedProject) -> AbstractContextManager[None]:
        return nullcontext()
