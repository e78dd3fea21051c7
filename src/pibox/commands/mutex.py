"""How a command that changes something begins: it takes its mutexes, and cleans up after any command that was killed.

They are always taken in this order, so that two commands never wait for each other: the box, the native install,
pibox.lock, a build, a volume. A command reads the config only once it holds the mutex for what it will write.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from pibox.commands.snapshots.pending import PendingUndo
from pibox.commands.upgrading.pending import PendingUpgrade
from pibox.core import drafts, inputs, journal
from pibox.core.mutex import flock
from pibox.core.operation import Operation
from pibox.project import file_changes
from pibox.project.workspace import Workspace
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Target


class Held(NamedTuple):
    target: Target
    settled: list[Operation]  # what killed commands had left


@contextmanager
def box_mutex(workspace: Workspace) -> Iterator[Held]:
    target = target_of(workspace)
    with flock(workspace.box_state / "lock", "this workspace"), target.mutex() as settled:
        drafts.delete_abandoned()
        if PendingUpgrade.abandoned(place=PendingUpgrade.place_of(workspace)):
            with pins_mutex(workspace):
                PendingUpgrade.settle_abandoned({"_target": target}, place=PendingUpgrade.place_of(workspace))
        PendingUndo.settle_abandoned({"_target": target}, place=PendingUndo.place_of(workspace))
        file_changes.settle_abandoned(workspace)
        inputs.read(journal.abandoned_names)  # so that the fast path notices the next kill
        yield Held(target, settled)


def pins_mutex(workspace: Workspace) -> AbstractContextManager[None]:
    """For a command that will write the config or the lock, which all boxes and hosts of the workspace share."""
    return flock(workspace.state / "pins.lock", "pibox.lock")
