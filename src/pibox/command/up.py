"""Brings a target up, and shows its status. Until the cache has missed, this module imports nothing slow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pibox.command.selector import Needs, TargetSelector
from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, labelled
from pibox.targets.kinds import cached_instance
from pibox.targets.protocol import Instance, Status

if TYPE_CHECKING:
    from pibox.project.trust import Ask

NOTES_SHOWN = 30
UP_NEEDS = Needs(folder=True, host_summary=True)


def up(workspace: Workspace, ask: Ask, *, locked: bool = False, force: bool = False) -> Instance:
    """Locks, builds and starts, as far as each is needed. `force` replaces a box even while it is in use."""
    if not force and (cached := cached_instance(workspace)):
        return cached
    from pibox.command.building import lock_and_build
    from pibox.command.mutex import box_mutex

    with inputs.recording(), box_mutex(workspace) as (target, _):
        project, build = lock_and_build(target, ask, locked=locked, in_place=not force)
        return target.activate(build, project, force=force)


def status_result(status: Status, *, applied: bool) -> Result:
    """`applied` says whether the report's changes were made, or only planned."""
    workspace, report = status.workspace, status.report
    rows = [
        ("workspace", str(workspace.folder)),
        *status.rows,
        *(("to do", step) for step in status.steps),
        *(("done" if applied else "to do", change) for change in report.changes),
        *(("note", note) for note in report.notes[:NOTES_SHOWN]),
    ]
    if status.stale and not applied and not status.steps and "next" not in dict(rows):
        rows.append(("next", f"{advise('up')}, or add --dry-run to see what that would do"))
    if report.notes[NOTES_SHOWN:]:
        rows.append(("note", "There are more notes. --json lists them all."))
    fields = {
        "workspace": str(workspace.folder),
        "config": str(workspace.config_file) if workspace.config_file else None,
        "state": status.state,
        "stale": status.stale,
        **status.fields,
        **report._asdict(),
    }
    hint = f"Fix the problem above, then run `{advise('up')}`. `{advise('shell')}` still works."
    error = StepFailed("not-converged", "\n".join(report.problems), hint) if report.problems else None
    needs_reading = status.steps or (report.changes and not applied) or any(label == "warning" for label, _ in rows)
    summary = f"{status.state.capitalize()}{', out of date' if status.stale else ''}."
    return Result(labelled(rows), fields, error, summary="" if needs_reading else summary)


def plan_result(status: Status) -> Result:
    result = status_result(status, applied=False)
    idle = "" if status.steps or status.report.changes or result.error else "\nNothing to do."
    fields = {**(result.fields or {}), "steps": status.steps, "dry_run": True}
    return result._replace(text=result.text + idle, fields=fields)


def planned(where: TargetSelector, *, locked: bool) -> Result:
    from pibox.command.planning import plan

    where = where._replace(sudo=False) if where.hosts else where  # a dry run installs nothing
    return where.run(lambda workspace: plan_result(plan(workspace, ask, locked=locked)), Needs(host_summary=True))


def brought_up(workspace: Workspace, *, locked: bool, force: bool = False) -> Result:
    return status_result(up(workspace, ask, locked=locked, force=force).converged(), applied=True)
