"""How a command that changes something begins: it takes its mutexes, and cleans up after any command that was killed.

They are always taken in this order, so that two commands never wait for each other: the box, the native install,
pibox.lock, a build, a volume. A command reads the config only once it holds the mutex for what it will write.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from pibox.core import files, inputs, journal
from pibox.core.mutex import flock
from pibox.core.operation import Operation
from pibox.project import file_changes
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.kinds import machine_target_of, target_of
from pibox.targets.protocol import MachineTarget, Target

# Any command finishes what a killed one has left. By its kind in the journal: the module whose `recover` does that.
RECOVERED_BY = {"upgrade": "pibox.features.packages.trials", "undo": "pibox.features.undo.undo"}
Kind = TypeVar("Kind", bound=Target)


class HeldTarget(NamedTuple, Generic[Kind]):
    target: Kind
    recovered: list[Operation[Any]]  # what killed commands had left


def box_mutex(workspace: Workspace) -> AbstractContextManager[HeldTarget[Target]]:
    return _held(target_of(workspace))


def machine_box_mutex(workspace: Workspace) -> AbstractContextManager[HeldTarget[MachineTarget]]:
    """The same mutex, for a command that takes no --cluster."""
    return _held(machine_target_of(workspace))


@contextmanager
def _held(target: Kind) -> Iterator[HeldTarget[Kind]]:
    workspace = target.workspace
    with flock(workspace.box_state / "lock", "this workspace"), target.mutex() as recovered:
        files.delete_abandoned()
        _recover_features(target)
        file_changes.recover_abandoned(workspace)
        inputs.read(journal.abandoned_names)  # so that the fast path notices the next kill
        yield HeldTarget(target, recovered)


def _recover_features(target: Target) -> None:
    for kind, module in RECOVERED_BY.items():
        if journal.abandoned(kind) and not target.workspace.cluster:
            import_module(module).recover(target)


def unfinished(target: Target, project: ApprovedProject) -> list[str]:
    """Returns what killed commands were changing, such as "the box"."""
    operations = target.unfinished(project)
    if journal.abandoned("upgrade") and not target.workspace.cluster:
        operations = [*import_module(RECOVERED_BY["upgrade"]).abandoned(target), *operations]
    return [operation.subject for operation in operations]


def pins_mutex(workspace: Workspace) -> AbstractContextManager[None]:
    """For a command that will write the config or the lock, which all boxes and hosts of the workspace share."""
    return flock(workspace.state / "pins.lock", "pibox.lock")
