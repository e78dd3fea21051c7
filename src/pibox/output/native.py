"""A native install as a result."""

from pibox.errors import StepFailed
from pibox.native.state import State
from pibox.output.box import labelled, with_report
from pibox.output.console import Result


def native_result(state: State, *, applied: bool) -> Result:
    site, workspace, node = state.site, state.project.workspace, state.seen["node"]
    install: dict[str, object] = {"root": site.root, "agent": site.facts.agent, "launcher": None, "node": None}
    fields = {
        "workspace": str(workspace.folder),
        "config": str(workspace.config_file) if workspace.config_file else None,
        "state": "installed" if state.is_installed else "absent",
        "stale": state.stale,
        **dict.fromkeys(("container", "image", "volume")),
        "not_applied": state.not_applied,
    }
    rows = [
        ("workspace", fields["workspace"]),
        ("install", f"{site.root}, {fields['state']}" + (", out of date" if state.stale else "")),
        ("agent", site.facts.agent),
    ]
    if state.is_installed:
        install |= {"launcher": site.launcher, "node": {"path": node["path"], "version": node["version"]}}
        whose = "from conda-forge" if "/programs/node-" in node["path"] else f"at {node['path']}"
        rows += [("node", f"{node['version']}, {whose}"), ("pi", site.launcher)]
    if state.not_applied:
        rows.append(("note", f"Not applied, as only a container can: {', '.join(state.not_applied)}"))
    return with_report(rows, {**fields, "native": install}, state.report, state.steps, applied=applied)


def removal_result(report: dict[str, list[str]] | None, *, dry_run: bool) -> Result:
    if report is None:
        return Result("There is no native install.", {"removed": False, "changes": [], "dry_run": dry_run})
    rows = [("to do" if dry_run else "done", change) for change in report["changes"]]
    hint = "The install is still there. Mend what is named, and run this again."
    error = StepFailed("not-converged", "\n".join(report["problems"]), hint) if report["problems"] else None
    fields = {"removed": not (dry_run or error), "changes": report["changes"], "dry_run": dry_run}
    return Result(labelled(rows), fields, error)
