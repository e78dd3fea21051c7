"""Runs a turn on a throwaway copy of the user's set-up."""

import json

from pibox.core import resources
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.verify.probe import Subject, TurnPlan
from pibox.verify.report import VerifyReport
from pibox.verify.runner import verify

COPY_TIME_LIMIT = 900


def tool_checks(project: ApprovedProject) -> list[dict[str, object]]:
    return [check.model_dump() for check in project.config.checks if check.tool]


def run_turn(throwaway: Subject, project: ApprovedProject, lock: Lock | None, plan: TurnPlan) -> VerifyReport:
    """Hooks and tools may write to the folder that pi works in, so pi gets a copy of that too."""
    script = (resources.CHECKS / "copy_workspace.py").read_text("utf-8")
    command = [throwaway.python, "-IS", "-c", script, str(project.workspace.folder), "all" if plan.calls else "pi"]
    done = throwaway.exec.run(*command, timeout=COPY_TIME_LIMIT, check=False)
    if done.status:
        hint = "For a [[checks]] entry with a tool, the whole workspace is copied. A check with `run` needs no copy."
        raise StepFailed("turn", f"The workspace could not be copied: {done.stderr_tail}", hint if plan.calls else "")
    in_the_copy = throwaway.exec.within("sh", "-c", 'cd "$0" && exec "$@"', json.loads(done.stdout))
    return verify(throwaway._replace(exec=in_the_copy), project, lock, layers=("turn", "config"), turn=plan)
