"""Keeps the approvals in step with the edits and the pins that pibox itself writes."""

from typing import NamedTuple

from pibox.project.config.project import Project
from pibox.project.file_changes import FileChange
from pibox.project.trust import approvals
from pibox.project.trust.approvals import Approvals
from pibox.project.trust.grants import Grants, access_grants
from pibox.project.trust.wanted import wanted
from pibox.project.workspace import Workspace


class Move(NamedTuple):
    """What needed approval before and after one change."""

    before: Approvals
    after: Approvals

    @property
    def lines(self) -> list[str]:
        return approvals.diff(self.before, {"grants": self.after["grants"]})


def of_edit(before: Project, after: Project) -> Move:
    approved = approvals.read(after.workspace)
    paths = approvals.followed(approved, {"grants": access_grants(before)}, {"grants": access_grants(after)})
    native = bool(approved["native"])
    return Move(wanted(before, approved["grants"], native=native), wanted(after, paths["grants"], native=native))


def of_pins(project: Project, old: Grants, new: Grants) -> Move:
    parts = ["native", *(["grants"] if project.config.is_confined else [])]
    return Move(dict.fromkeys(parts, old), dict.fromkeys(parts, new))


def approval_changes(workspace: Workspace, *moves: Move) -> list[FileChange]:
    approved = approvals.read(workspace)
    for move in moves:
        approved = approvals.followed(approved, *move)
    return approvals.changes_to(workspace, approved)


def with_allowed(workspace: Workspace, listed: list[str], entries: list[str]) -> list[FileChange]:
    """Approves these entries of seal.allow, which is now `listed`, and no other change to it."""
    approved = approvals.read(workspace)
    if "seal" not in approved["grants"]:  # the box was started with PIBOX_TRUST=1
        return []
    wanted = [*approved["grants"].get("seal.allow", []), *entries]
    allow = [entry for entry in listed if entry in wanted] + [entry for entry in wanted if entry not in listed]
    return approvals.changes_to(workspace, approved | {"grants": approved["grants"] | {"seal.allow": allow}})
