"""A box's status as a result."""

from collections.abc import Sequence

from pibox.box.state import Status
from pibox.errors import StepFailed
from pibox.output.console import Result, printable

SHOWN_NOTES = 30


def status_result(status: Status, *, applied: bool, steps: Sequence[str] = ()) -> Result:
    """`applied` says whether the report's changes were made, or only planned. `steps` come before them."""
    box, workspace = status.box, status.workspace
    report = {kind: status.report.get(kind, []) for kind in ("changes", "notes", "problems")}
    fields = {
        "workspace": str(workspace.root),
        "config": str(workspace.config_file) if workspace.config_file else None,
        "state": status.state,
        "stale": status.stale,
        "container": {"id": box.id, "name": box.name} if box else None,
        "image": status.image,
        "volume": {"name": status.volume},
        **report,
    }
    rows = [
        ("workspace", fields["workspace"]),
        ("box", (f"{box.name}, " if box else "") + status.state + (", out of date" if status.stale else "")),
        ("image", status.image["tag"] if status.image else "not built"),
        ("volume", status.volume),
        *(("to do", step) for step in steps),
        *(("done" if applied else "to do", change) for change in report["changes"]),
        *(("note", note) for note in report["notes"][:SHOWN_NOTES]),
        *([("note", "There are more, which --json lists.")] if report["notes"][SHOWN_NOTES:] else []),
    ]
    error = None
    if report["problems"]:
        hint = "The box still opens. Mend what is named, then run `pibox up`."
        error = StepFailed("not-converged", "\n".join(report["problems"]), hint)
    return Result(printable("\n".join(f"{label:<10} {value}" for label, value in rows)), fields, error)
