"""`upgrade`: moves the pins, and switches only after the new build has passed on a copy of the user's files."""

import logging
from dataclasses import dataclass

from pibox.commands.lock import before_switching, with_provided
from pibox.commands.pending_upgrade import PendingUpgrade
from pibox.commands.turn import pins_turn, turn
from pibox.project.file_changes import require_unchanged
from pibox.project.lock.pinning import LockOptions, Pinning, pins_named
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, Status

log = logging.getLogger(__name__)
FAILED = "The upgrade fails with your settings and extensions."
HINT = "Fix the problem above, or keep that package at its version in pibox.toml. --package upgrades one at a time."


@dataclass(frozen=True)
class Upgrade:
    pinning: Pinning
    held_back: dict[str, str]  # the latest version of each package that pibox.toml keeps at an older one
    build: Build | None = None  # None if nothing was upgraded
    status: Status | None = None
    tools_before: list[str] | None = None
    tools_after: list[str] | None = None


def upgrade(workspace: Workspace, ask: Ask, *, only: list[str], check: bool) -> Upgrade:
    with turn(workspace) as (target, _), pins_turn(workspace):
        project = approved_project(workspace, ask)
        target.prepare(project)
        moving = pins_named(project, only)
        with before_switching():
            pinning = target.resolve(project, LockOptions(moving=moving, dry_run=check))
            held_back = pinning.held_back(moving)
            old, is_current = target.current(project)
            if check or (pinning.new == pinning.old and is_current):
                return Upgrade(pinning, held_back)
            new, tools_before = target.build(pinning), None
        with PendingUpgrade.of(target, new).running() as pending:
            with before_switching():
                log.info("Checking the upgrade against a copy of your settings and extensions")
                verify_report = target.probe(new, project, pinning.new, user_files=True, custom=True)
                verify_report.require("upgrade-failed", FAILED, HINT)
                if old:
                    log.info("Asking the old pi for its tools")
                    tools_before = target.probe(old, project, pinning.old, user_files=True, custom=False).tools
                pinning = with_provided(target, pinning, new)
                require_unchanged(changes := pinning.changes())
            pending.record(changes=changes, is_switching=True)
            instance = target.switch(new, project)
            pending.record(is_switched=True)
            pinning.save()
    return Upgrade(
        pinning, held_back, new, instance.converged() if instance else None, tools_before, verify_report.tools
    )
