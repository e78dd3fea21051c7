"""Renders the status of a target, and the result of `uninstall`."""

from collections.abc import Iterable

from pibox.cli.render.console import Result, printable
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.targets.protocol import Report, Status

NOTES_SHOWN = 30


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


def removal_result(report: Report | None, *, dry_run: bool) -> Result:
    if report is None:
        return Result("There is nothing to uninstall.", {"removed": False, "changes": [], "dry_run": dry_run})
    rows = [("to do" if dry_run else "done", change) for change in report.changes]
    hint = "The install is still there. Fix the problem above, and run this again."
    error = StepFailed("not-converged", "\n".join(report.problems), hint) if report.problems else None
    fields = {"removed": not (dry_run or error), "changes": report.changes, "dry_run": dry_run}
    return Result(labelled(rows), fields, error)


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    return printable("\n".join(f"{label:<10} {value}" for label, value in rows))
