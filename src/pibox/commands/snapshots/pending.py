"""Finishes an undo that was interrupted."""

import os
from dataclasses import dataclass
from typing import Any

from pibox.commands.snapshots.asking import ask_helper, snapshots_of
from pibox.core.advice import advise
from pibox.core.operation import Operation
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import Scope


@dataclass
class PendingUndo(Operation[MachineTarget]):
    """The store records whether files have been changed yet. Until then, there is nothing to finish."""

    kind, subject = "undo", "the undo"

    place: str
    scope: list[Any]
    part: str
    has_ended: bool = False
    attempt: str = ""  # tells this undo from an earlier one

    @staticmethod
    def place_of(workspace: Workspace) -> str:
        return (
            f"{'native' if workspace.native else 'box'} {workspace.remote and workspace.remote.host} {workspace.folder}"
        )

    @classmethod
    def of(cls, target: MachineTarget, scope: Scope, part: str) -> "PendingUndo":
        return cls(cls.place_of(target.workspace), [*scope], part, attempt=os.urandom(8).hex())

    def settle(self) -> str:
        if self.has_ended:
            return "The undo was completed."
        scope, project = Scope(*self.scope), trust.last_approved(self.on.workspace)
        with snapshots_of(self.on.workspace).without_writers(scope, self.part, project):
            answer = ask_helper(self.on, scope, "finish", writes=self.part, part=self.part, attempt=self.attempt)
        if not answer:
            return "The undo had not begun, so no file was changed."
        back = advise("undo", answer["saved"], *(["--home"] if self.part == "home" else []))
        left = [f"{each['path']} was left alone. {each['reason']}" for each in answer["not_undone"]]
        left[3:] = [f"So were {len(left) - 3:,} more."] if left[3:] else []
        return " ".join(["The undo was completed.", *left, f"To take it back, run: {back}"])


def recover(target: MachineTarget) -> None:
    PendingUndo.settle_abandoned(target, place=PendingUndo.place_of(target.workspace))
