"""Mounts the workspace's git repository: writable, except for its hooks and other worktrees' data."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs, process
from pibox.core.errors import StepFailed
from pibox.project.workspace import Workspace
from pibox.system.engine.objects import Mount
from pibox.system.machine import Machine

TIME_LIMIT = 20
MOUNT_LIMIT = 600
# The only program of the repository's that ls-files could start, its fsmonitor, is turned off.
LIST_FILES = """
cd "$1" && which=$2 && shift 2 || exit 0
export LC_ALL=C GIT_ALLOW_PROTOCOL=none
exec 3>&1
error=$(git -c core.fsmonitor=false -c 'safe.directory=*' --literal-pathspecs \\
    ls-files -z $which -- "$@" 2>&1 >&3)
status=$?
case $status:$error in
0:* | 1:* | 127:*) exit 0 ;; # a machine without git gives 127, and a Mac without it gives 1
*[Nn]"ot a git repository"* | *"invalid gitfile format"*) # git also says this of a repository with a damaged HEAD
    git_folder=.git
    [ ! -f .git ] || git_folder=$(head -c 8192 .git | sed -n '1s/^gitdir: //p')
    [ -e "$git_folder/index" ] || exit 0
esac
echo "${error:-It exited with status $status.}" >&2
exit 1
"""


class Repository(NamedTuple):
    mounts: list[Mount]
    own: str | None  # its git folder
    common: str | None  # the one that its worktrees share
    settings: list[tuple[str, str]]  # that git in the box needs
    notes: list[str]
    without_lfs_hook: list[str]  # the git folders whose pre-push hook does not run Git LFS

    @property
    def is_there(self) -> bool:
        """Whether the workspace has a .git, even one that cannot be used."""
        return bool(self.own or self.notes)


NO_REPOSITORY = Repository([], None, None, [], [], [])


def records(there: Machine, folder: str, mode: str) -> list[tuple[str, str]]:
    """Runs git.sh, and returns its records."""
    if not there.host and not os.path.lexists(f"{folder}/.git"):
        return []
    script = Path(__file__).with_suffix(".sh").read_bytes()
    try:
        done = there.run(["sh", "-s", mode, folder], stdin=script, timeout=TIME_LIMIT, check=False)
        found = os.fsdecode(done.stdout).split("\0")
    except process.TimedOut:
        found = []
    if found[-2:] != [" end\n", ""]:
        raise StepFailed(
            "git", f"{folder}/.git could not be read.", "Inspect that folder and its config before you run git in it."
        )
    return [record.partition("\n")[::2] for record in found[:-2]]


def look(workspace: Workspace, *, prepare: bool = False) -> Repository:
    output = (
        records(workspace.machine, str(workspace.folder), "prepare")
        if prepare
        else inputs.read_on(workspace.machine, records, str(workspace.folder), "look")
    )
    mounts = [
        Mount("bind", path, path, kind == " ro")
        for kind, path in output
        if kind in (" rw", " ro") and path.isprintable()
    ]
    if len(mounts) > MOUNT_LIMIT:
        raise StepFailed("git", f"{workspace.folder} has too many submodules: they need over {MOUNT_LIMIT} mounts.")
    settings = [
        ("safe.directory", path) for kind, path in [(" safe", str(workspace.folder)), *output] if kind == " safe"
    ]
    if " foreign" in dict(output):  # gc would write to their reflogs
        settings += [("gc.reflogExpire", "never"), ("gc.reflogExpireUnreachable", "never")]
    notes = [
        f"{path} is not a plain folder, so the box can write git's hooks." for kind, path in output if kind == " open"
    ]
    if " stranger" in dict(output):
        notes.append(
            ".git points to a repository that does not point back to this folder, so that repository is not mounted."
        )
    without_lfs_hook = [path for kind, path in output if kind == " no-lfs" and path.isprintable()]
    return Repository(mounts, dict(output).get(" own"), dict(output).get(" common"), settings, notes, without_lfs_hook)


def tracked(workspace: Workspace, paths: list[str], *, ignore_failure: bool = False) -> list[str]:
    """Returns the files at or below these paths that git tracks. It raises if git fails on a repository."""
    files, failure = inputs.read_on(workspace.machine, _listed, str(workspace.folder), "--recurse-submodules", paths)
    if failure and not ignore_failure:
        message = f"git could not be asked whether it tracks {', '.join(paths)} in {workspace.folder}: {failure}"
        hint = (
            "Inspect .git and its config, and repair the repository until `git ls-files` works. To rebuild a damaged "
            "index, delete the file and run `git reset`."
        )
        raise StepFailed("git", message, hint)
    return files


def all_tracked(workspace: Workspace) -> list[str]:
    """Unlike `tracked`, this is no input of `up`, which would otherwise run again after each `git add`."""
    return _listed(workspace.machine, str(workspace.folder), "--recurse-submodules", [])[0]


def ignored(workspace: Workspace) -> list[str]:
    """Returns the files that git ignores. A folder that it ignores as a whole has a slash at its end."""
    return _listed(workspace.machine, str(workspace.folder), "--others --ignored --exclude-standard --directory", [])[0]


def _listed(there: Machine, folder: str, options: str, paths: list[str]) -> tuple[list[str], str | None]:
    """Returns the files, and the reason if git failed."""
    command = ["sh", "-c", memory_limit(1024) + LIST_FILES, "sh", folder, options, *paths]
    try:
        done = there.run(command, timeout=TIME_LIMIT, check=False)
    except process.TimedOut:
        return [], f"It did not answer in {TIME_LIMIT} s."
    return os.fsdecode(done.stdout).split("\0")[:-1], done.stderr_tail if done.status else None


def memory_limit(mebibytes: int) -> str:
    """Returns a line of sh that keeps git from loading a huge file. macOS enforces only the limit on one allocation."""
    return f"ulimit -d {mebibytes * 1024} 2>/dev/null; export GIT_ALLOC_LIMIT={mebibytes // 2}m\n"


def ignore_rule(path: str) -> str:
    """Returns the line of a gitignore that matches just this path."""
    return "/" + re.sub(r"[\\\[ *?]", r"\\\g<0>", path)
