"""The first step of `up --worktree`."""

import re

from pibox.command.mutex import box_mutex
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.system.engine import owned
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box import git
from pibox.targets.container.lookup import find_box

# Locked, so that a `git worktree prune` in a box that cannot see it leaves it alone.
ADD = """
folder=$1 branch=$2
git() { command git -c safe.directory='*' -c core.hooksPath=/dev/null -c lfs.skipDownloadErrors=true "$@"; }
if [ -e "$folder/.git" ]; then
    [ "$(git -C "$folder" branch --show-current)" = "$branch" ] || { echo "it has one, on another branch" >&2; exit 1; }
    exit
fi
export GIT_DIR="$3"
git check-ref-format --branch "$branch" >/dev/null || exit
git rev-parse --quiet --verify HEAD >/dev/null || { echo "the repository has no commit yet" >&2; exit 1; }
if [ -n "$(git for-each-ref "refs/heads/$branch" "refs/remotes/*/$branch")" ]; then
    git worktree add --quiet --lock "$folder" "$branch"
else
    git worktree add --quiet --lock -b "$branch" "$folder"
fi
"""


def with_worktree(workspace: Workspace, ask: Ask, branch: str) -> Workspace:
    with box_mutex(workspace):
        return create(approved_project(workspace, ask), branch)


def box_for(branch: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", branch.lower())[-40:].strip("-_") or "worktree"


def create(project: ApprovedProject, branch: str) -> Workspace:
    """Returns the project's named box, now with a worktree."""
    workspace, there = project.workspace, project.machine
    assert workspace.box
    repository = git.look(workspace._replace(worktree=None))
    if not (repository.own and repository.common):
        raise BadInput("usage", f"--worktree needs {workspace.main_folder} to be the top folder of a git repository.")
    if not workspace.worktree and find_box(workspace):
        raise BadInput(
            "usage",
            f"The box {workspace.box} already exists, without a worktree.",
            f"First remove that box with: {advise('down')}",
        )
    image, place = tools_image(project), str(workspace.worktree_place)
    there.run(["mkdir", "-p", place], timeout=60, check=False)
    made = workspace.for_box(workspace.box)
    mounts = [each for each in repository.mounts if each.target.endswith("/hooks")]
    mounts += [Mount("bind", path, path) for path in (repository.common, str(made.folder))]
    arguments = ["-c", ADD, "sh", str(made.folder), branch, repository.own]
    with_git = ContainerSpec(image, arguments, entrypoint="sh", user=project.engine.ids, mounts=mounts)
    try:
        if not made.worktree:
            raise StepFailed("worktree", f"{place} cannot be made.")
        done = owned.one_off(project.engine, "worktree", with_git).run(timeout=3600, check=False)
    finally:
        there.run(["rmdir", place], timeout=60, check=False)  # this succeeds only if it is still empty
    if done.status:
        raise StepFailed(
            "worktree", f"Could not create a worktree of {branch} for the box {workspace.box}: {done.stderr_tail}"
        )
    return made
