"""How a command that changes something begins: it takes its mutexes, and cleans up after any command that was killed.

They are always taken in this order, so that two commands never wait for each other: the box, the native install,
pibox.lock, a build, a volume. A command reads the config only once it holds the mutex for what it will write.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Generic, NamedTuple, TypeVar

from pibox.commands.snapshots.pending import PendingUndo
from pibox.commands.upgrading.pending import PendingUpgrade
from pibox.core import drafts, inputs, journal
from pibox.core.mutex import flock
from pibox.core.operation import Operation
from pibox.project import file_changes
from pibox.project.workspace import Workspace
from pibox.targets.kinds import machine_target_of, target_of
from pibox.targets.protocol import MachineTarget, Target

Kind = TypeVar("Kind", bound=Target)


class Held(NamedTuple, Generic[Kind]):
    target: Kind
    settled: list[Operation]  # what killed commands had left


def box_mutex(workspace: Workspace) -> AbstractContextManager[Held[Target]]:
    return _held(target_of(workspace))


def machine_box_mutex(workspace: Workspace) -> AbstractContextManager[Held[MachineTarget]]:
    """The same mutex, for a command that takes no --cluster."""
    return _held(machine_target_of(workspace))


@contextmanager
def _held(target: Kind) -> Iterator[Held[Kind]]:
    workspace = target.workspace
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
