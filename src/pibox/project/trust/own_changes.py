"""Keeps the approvals in step with the edits and the pins that pibox itself writes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pibox.project.config.project import Project
from pibox.project.file_changes import FileChange
from pibox.project.trust import approvals, needs
from pibox.project.trust.approvals import LOGINS, Approvals, Grants, access_grants
from pibox.project.trust.needs import WITH_LOGINS, of_packages, readable_part, wanted
from pibox.project.workspace import Workspace


class Move(NamedTuple):
    """What needed approval before and after one change."""

    before: Approvals
    after: Approvals

    @property
    def differences(self) -> list[approvals.Difference]:
        return approvals.diff(self.before, {"grants": self.after["grants"]})


def of_edit(before: Project, after: Project) -> Move:
    approved = approvals.read(after.workspace)
    paths = approvals.followed(approved, {"grants": access_grants(before)}, {"grants": access_grants(after)})
    native = bool(approved["native"])
    move = Move(wanted(before, approved["grants"], native=native), wanted(after, paths["grants"], native=native))
    # What the user adds is fetched with their logins. That holds whatever an earlier package of that name had.
    added = of_packages(readable_part(after, paths["grants"]), needs.added(before, after))
    added = {key: value for key, value in added.items() if key.endswith(WITH_LOGINS)}
    return Move(move.before | {LOGINS: {key: approved[LOGINS].get(key) for key in added}}, move.after | {LOGINS: added})


def of_pins(project: Project, old: Grants, new: Grants) -> Move:
    parts = ["native", LOGINS, *(["grants"] if project.config.is_confined else [])]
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


@dataclass
class Edited:
    """What a command that edits the config did."""

    files: list[Path] = field(default_factory=list)  # the files that were written
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)  # added or removed, with their `expect`
    approved: list[approvals.Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)  # of the added packages
