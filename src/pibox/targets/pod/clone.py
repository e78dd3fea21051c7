"""Brings the user's commits into the pod's workspace."""

import json
import logging
from contextlib import suppress

from pibox.core import inputs, resources
from pibox.core.drafts import scratch_folder
from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.container.mounts.git import ignore_rule
from pibox.targets.pod.helper import PYTHON, Shell
from pibox.targets.pod.kubectl import TRANSFER_TIME
from pibox.targets.pod.objects import WORKSPACE
from pibox.targets.protocol import Report
from pibox.targets.repository import Repository

log = logging.getLogger(__name__)


def repository_of(workspace: Workspace) -> Repository | None:
    with suppress(BadInput):
        return Repository(workspace)
    return None


def bring_in(project: ApprovedProject, shell: Shell, *, is_busy: bool) -> Report:
    """Fills an empty workspace with a clone of HEAD. Later commits follow, as far as they disturb no work."""
    repository = repository_of(project.workspace)
    branch = repository.branch() if repository else ""
    if repository:
        for file in (repository.own / "HEAD", repository.own / "logs/HEAD", repository.common / "refs/heads" / branch):
            inputs.watch(file)
    if not (repository and (commit := repository.commit_of("HEAD"))):
        return Report(
            notes=[f"Nothing is copied to {WORKSPACE}, as this folder is not a git repository with a commit."]
        )
    command = [*PYTHON, (resources.ENTRY / "pod_clone.py").read_text("utf-8"), WORKSPACE]
    there = json.loads(shell.run(*command, "look"))
    if there["is_foreign"]:
        return Report(notes=[f"{WORKSPACE} holds files that pibox did not put there, so your commits are not copied."])
    if there["brought"] == commit:
        return Report()
    log.info("Copying the commit %s to the pod", commit[:8])
    wanted = {
        "commit": commit,
        "branch": branch or "main",
        "origin": repository.origin(),
        "shallow": repository.own_lines("shallow"),
        "ignored": [*repository.own_lines("info/exclude"), *map(ignore_rule, project.config.box.private)],
        "may_merge": not is_busy,
    }
    with scratch_folder("clone") as folder:
        repository.pack(commit, folder / "pack", known=there["brought"] and repository.commit_of(there["brought"]))
        with (folder / "pack").open("rb") as pack:
            outcome = shell.run(*command, "take", json.dumps(wanted), stdin=pack, timeout=TRANSFER_TIME)
    notes = repository.left_out_of_a_clone(commit, "The pod's clone")
    if outcome == "kept":
        return Report(notes=[f"Your commit {commit[:8]} is in the pod. To use it, run there: git merge pibox/yours"])
    return Report([f"check out {commit[:8]} in {WORKSPACE}"], notes)
