"""What `diff` and `undo` need of a target."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from pibox.project.approved import ApprovedProject
from pibox.system.exec import Exec
from pibox_entry.snapshots.scope import Scope


class SnapshotHelper(NamedTuple):
    exec: Exec
    store: str  # the folder of the checkpoints, as it is seen there
    old_store: str  # the one in format 1


class Snapshots(Protocol):
    """Where a target keeps its checkpoints. Nothing here depends on the config, which the agent may have deleted."""

    def scope(self) -> Scope | None:
        """Returns what the checkpoints cover, or None if there cannot be any yet."""

    def helper(
        self, scope: Scope, project: ApprovedProject, *, writes: str = ""
    ) -> AbstractContextManager[SnapshotHelper]:
        """Yields a helper for one command. `writes` is the part of a checkpoint that it may change."""

    def has_writers(self, scope: Scope, part: str) -> bool:
        """Whether any service can write to this part."""

    def without_writers(self, scope: Scope, part: str, project: ApprovedProject) -> AbstractContextManager[None]:
        """Keeps the services that write to this part stopped, and then starts them again."""
