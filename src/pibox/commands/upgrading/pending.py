"""Keeps the lock in step with the box when an upgrade is interrupted."""

from contextlib import suppress
from dataclasses import dataclass, field

from pibox.commands.mutex import pins_mutex
from pibox.core.errors import StepFailed
from pibox.core.operation import Operation
from pibox.project import file_changes
from pibox.project.file_changes import FileChange
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, MachineTarget


@dataclass
class PendingUpgrade(Operation[MachineTarget]):
    """Once the box runs the new build, the lock follows. Until then, the new build is only discarded."""

    kind, subject = "upgrade", "the versions of pi and its packages"

    place: str
    build_id: str
    new_tag: str | None  # None if the build existed before this upgrade
    changes: list[FileChange] = field(default_factory=list)  # to the lock and the approvals
    is_switching: bool = False
    is_switched: bool = False

    @staticmethod
    def place_of(workspace: Workspace) -> str:
        return f"{'native' if workspace.native else 'box'} {workspace.box_state}"

    @classmethod
    def of(cls, target: MachineTarget, build: Build) -> "PendingUpgrade":
        return cls(cls.place_of(target.workspace), build.id, build.tag if build.verify_report else None)

    def settle(self) -> str:
        if not (self.is_switched or (self.is_switching and self.on.build_in_use() == self.build_id)):
            if self.new_tag is not None:
                self.on.discard(Build(self.build_id, self.new_tag))
            return "Nothing was upgraded."
        with suppress(StepFailed):
            file_changes.commit(self.on.workspace, [FileChange(*each) for each in self.changes])
            return "The upgrade was completed."
        return "pibox.lock was changed during the upgrade, and is kept as it is. The next command follows that file."


def abandoned(target: MachineTarget) -> list[PendingUpgrade]:
    return PendingUpgrade.abandoned(target, place=PendingUpgrade.place_of(target.workspace))


def recover(target: MachineTarget) -> None:
    if abandoned(target):
        with pins_mutex(target.workspace):
            PendingUpgrade.settle_abandoned(target, place=PendingUpgrade.place_of(target.workspace))
