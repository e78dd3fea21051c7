"""Finishes an undo that was interrupted."""

import os
from dataclasses import dataclass, field
from typing import Any

from pibox.commands.snapshots.asking import ask_helper
from pibox.core.advice import advise
from pibox.core.operation import Operation
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import Scope


@dataclass
class PendingUndo(Operation):
    """The store records whether files have been changed yet. Until then, there is nothing to finish."""

    kind, subject = "undo", "the undo"

    place: str
    scope: list[Any]
    part: str
    has_ended: bool = False
    attempt: str = ""  # tells this undo from an earlier one

    _target: MachineTarget = field(init=False, repr=False)

    @staticmethod
    def place_of(workspace: Workspace) -> str:
        return (
            f"{'native' if workspace.native else 'box'} {workspace.remote and workspace.remote.host} {workspace.folder}"
        )

    @classmethod
    def of(cls, target: MachineTarget, scope: Scope, part: str) -> "PendingUndo":
        pending = cls(cls.place_of(target.workspace), [*scope], part, attempt=os.urandom(8).hex())
        pending._target = target
        return pending

    def settle(self) -> str:
        if self.has_ended:
            return "The undo was completed."
        scope, project = Scope(*self.scope), trust.last_approved(self._target.workspace)
        with self._target.snapshots().without_writers(scope, self.part, project):
            answer = ask_helper(self._target, scope, "finish", writes=self.part, part=self.part, attempt=self.attempt)
        if not answer:
            return "The undo had not begun, so no file was changed."
        back = advise("undo", answer["saved"], *(["--home"] if self.part == "home" else []))
        left = [f"{each['path']} was left alone. {each['reason']}" for each in answer["not_undone"]]
        left[3:] = [f"So were {len(left) - 3:,} more."] if left[3:] else []
        return " ".join(["The undo was completed.", *left, f"To take it back, run: {back}"])
