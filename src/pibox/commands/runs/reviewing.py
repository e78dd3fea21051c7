"""`diff --run`."""

import os
from pathlib import Path
from typing import Any

from pibox.commands.runs.records import Records
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace
from pibox.targets.repository import Changed, Repository
from pibox_entry.snapshots import runs_later

PATCH_LIMIT = 16 * 2**20


def work_of(workspace: Workspace, name: str, paths: list[str], *, with_patch: bool) -> dict[str, Any]:
    """Returns what a run has changed, in the form that the comparison with a snapshot has."""
    run = Records(workspace).require(name)
    if not (run.tip and run.is_fetched):
        message = f"The run {run.name} has no branch{'' if run.is_settled else ' yet'}."
        hint = run.reason if run.is_settled else f"To wait for it, run: {run.advise('runs', '--wait')}"
        raise BadInput("no-branch", message, hint)
    repository, base, tip = Repository.of(workspace), run.order.base, run.tip
    tip = repository.commit_of(f"refs/heads/{run.branch}") or tip  # which is what a merge would bring
    only = [os.path.relpath(Path(each).absolute(), workspace.root) for each in paths]
    if not repository.commit_of(tip):
        message = f"The repository no longer has the commit {tip[:8]}, with which the run {run.name} ended."
        raise BadInput("no-branch", message, "If an undo removed it, take that undo back. See: pibox undo --list")
    for path in only:
        if not (repository.files_at(base, [path]) or repository.files_at(tip, [path])):
            raise BadInput(
                "usage", f"The run {run.name} has no {path}, and neither has the commit that it started from."
            )

    def why(change: Changed) -> str | None:
        if change.change == "removed":
            return None
        if os.path.basename(change.path) == runs_later.PACKAGE:
            return runs_later.why_scripts_run(*(repository.content(commit, change.path) for commit in (base, tip)))
        return runs_later.why_it_runs(change.path)

    changes = [
        {"path": each.path, "change": each.change, "by": "agent", "runs_later": why(each)}
        for each in repository.changes(base, tip, only)
    ]
    found: dict[str, Any] = {"run": run.name, "changes": changes, "branches": [], "git_files": {}, "unreadable": []}
    if with_patch:
        if len(patch := repository.patch(base, tip, only, PATCH_LIMIT + 1)) > PATCH_LIMIT:
            raise BadInput(
                "usage", "The patch is over the limit of 16 MiB.", "Add --stat, or name some paths after `--`."
            )
        found["patch"] = os.fsdecode(patch)
    return found
