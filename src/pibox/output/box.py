"""A box's status as a result."""

from collections.abc import Sequence
from typing import Any

from pibox.box.state import Report, Status
from pibox.errors import StepFailed
from pibox.output.console import Result, printable

SHOWN_NOTES = 30


def status_result(status: Status, *, applied: bool, steps: Sequence[str] = ()) -> Result:
    """`applied` says whether the report's changes were made, or only planned. `steps` come before them."""
    box, workspace = status.box, status.workspace
    report = {kind: status.report.get(kind, []) for kind in ("changes", "notes", "problems")}
    fields = {
        "workspace": str(workspace.folder),
        "config": str(workspace.config_file) if workspace.config_file else None,
        "box": workspace.box,
        "state": status.state,
        "stale": status.stale,
        "container": {"id": box.id, "name": box.name} if box else None,
        "image": status.image,
        "volume": {"name": status.volume},
    }
    rows = [
        ("workspace", fields["workspace"]),
        ("box", (f"{box.name}, " if box else "") + status.state + (", out of date" if status.stale else "")),
        ("image", status.image["tag"] if status.image else "not built"),
        ("volume", status.volume),
        *([("reach it", f"with --box {workspace.box}")] if workspace.worktree and applied else []),
    ]
    return with_report(rows, fields, report, steps, applied=applied, hint="The box still opens. ")


def with_report(
    rows: list[tuple[str, Any]],
    fields: dict[str, Any],
    report: Report,
    steps: Sequence[str],
    *,
    applied: bool,
    hint: str = "",
) -> Result:
    rows = [
        *rows,
        *(("to do", step) for step in steps),
        *(("done" if applied else "to do", change) for change in report["changes"]),
        *(("note", note) for note in report["notes"][:SHOWN_NOTES]),
        *([("note", "There are more, which --json lists.")] if report["notes"][SHOWN_NOTES:] else []),
    ]
    error = None
    if report["problems"]:
        hint += "Mend what is named, then run `pibox up`."
        error = StepFailed("not-converged", "\n".join(report["problems"]), hint)
    pending = len(steps) + (0 if applied else len(report["changes"]))
    summary = fields["state"].capitalize() + (", out of date" if fields["stale"] else "")
    return Result(labelled(rows), fields | report, error, summary="" if pending else f"{summary}.")


def labelled(rows: list[tuple[str, Any]]) -> str:
    return printable("\n".join(f"{label:<10} {value}" for label, value in rows))


def as_plan(result: Result, steps: list[str]) -> Result:
    fields = result.fields or {}
    idle = "" if steps or fields["changes"] or result.error else "\nNothing to do."
    return result._replace(text=result.text + idle, fields={**fields, "steps": steps, "dry_run": True})
