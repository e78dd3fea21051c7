"""Brings the user's commits into the pod's workspace."""

import json
import logging
from contextlib import suppress

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.drafts import scratch_folder
from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.exec import Exec
from pibox.targets.container.mounts.git import ignore_rule
from pibox.targets.pod.kubectl import TRANSFER_TIME
from pibox.targets.pod.objects import WORKSPACE
from pibox.targets.protocol import Report
from pibox.targets.repository import Repository

log = logging.getLogger(__name__)
FOREIGN = f"Your commits are not copied, because {WORKSPACE} holds files that pibox did not put there."


def repository_of(workspace: Workspace) -> Repository | None:
    with suppress(BadInput):
        return Repository.of(workspace)
    return None


def bring_in(project: ApprovedProject, box: Exec, *, is_busy: bool) -> Report:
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
    there = box.call("clone.look", folder=WORKSPACE)
    if there["is_foreign"]:
        return Report(notes=[f"{FOREIGN} To get a clone, move those files away, and run: {advise('recreate')}"])
    not_used = Report(notes=[f"The pod has your commit {commit[:8]} as pibox/yours. Merge it there, or check it out."])
    if there["brought"] == commit:
        return Report() if there["is_used"] else not_used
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
            box.run(*box.command("clone.take", WORKSPACE), json.dumps(wanted), stdin=pack, timeout=TRANSFER_TIME)
    if not box.call("clone.look", folder=WORKSPACE)["is_used"]:
        return not_used
    return Report([f"check out {commit[:8]} in {WORKSPACE}"], repository.left_out_of_a_clone(commit, "The pod's clone"))
