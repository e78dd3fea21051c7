"""Keeps a pod's clone supplied with the user's commits."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any

BROUGHT = "refs/remotes/pibox/yours"
EARLIER = "refs/pibox/brought"  # every commit that was brought, so that an amended one is not taken for the pod's own
FOLLOWED = "pibox.followed"  # the branch that pibox last checked out
DRAFT = ".pibox-cloning"  # the git folder, until every file has been checked out
QUIET = ("-c", "core.hooksPath=/dev/null", "-c", "safe.directory=*")


def git(*arguments: str, stdin: int = subprocess.DEVNULL, check: bool = True) -> str:
    done = subprocess.run(["git", *QUIET, *arguments], stdin=stdin, capture_output=True, errors="replace")
    if done.returncode and check:
        sys.exit(f"`git {arguments[0]}` failed in the pod: {done.stderr.strip()[-500:]}")
    return "" if done.returncode else done.stdout.strip()


def brought() -> str:
    return git("rev-parse", "--verify", "--quiet", BROUGHT, check=False) if os.path.lexists(".git") else ""


def look(folder: str) -> dict[str, Any]:
    """Gives the commit that was last brought, whether HEAD has it, and whether the folder is no such clone."""
    os.chdir(folder)
    commit, names = brought(), set(os.listdir(".")) - {"lost+found"}
    is_used = bool(commit) and not git("rev-list", "--max-count=1", commit, "^HEAD", "--", check=False)
    return {"brought": commit, "is_used": is_used, "is_foreign": bool(names) and not commit and DRAFT not in names}


def take(folder: str, wanted_json: str) -> None:
    """Reads a git pack from stdin, and checks its commit out unless that would disturb the pod's own work."""
    os.chdir(folder)
    wanted = json.loads(wanted_json)
    commit, branch = wanted["commit"], f"refs/heads/{wanted['branch']}"
    if not brought():
        _clone(wanted)
        return
    git("index-pack", "--stdin", stdin=0)
    for shallow in wanted["shallow"]:
        parents = re.findall(
            r"(?m)^parent (\w+)$", git("cat-file", "commit", shallow, check=False).partition("\n\n")[0]
        )
        if not all(git("cat-file", "-t", parent, check=False) for parent in parents):
            with open(".git/shallow", "a") as file:
                file.write(f"{shallow}\n")
    on = git("symbolic-ref", "HEAD", check=False)
    tips = ["HEAD", *([branch] if git("rev-parse", "--verify", "--quiet", branch, check=False) else [])]
    has_own_commits = git("rev-list", "--max-count=1", *tips, "--not", commit, f"--glob={EARLIER}/*", "--", check=False)
    if wanted["may_merge"] and on in (branch, git("config", FOLLOWED, check=False)) and not has_own_commits:
        git("checkout", "--quiet", "--no-overwrite-ignore", "-B", wanted["branch"], commit, check=False)
    _remember(commit)


def _remember(commit: str) -> None:
    if git("rev-parse", "HEAD", check=False) == commit and (branch := git("symbolic-ref", "HEAD", check=False)):
        git("config", FOLLOWED, branch)
    git("update-ref", f"{EARLIER}/{commit}", commit)
    git("update-ref", BROUGHT, commit)


def _clone(wanted: dict[str, Any]) -> None:
    """The next attempt starts again after one that was interrupted."""
    os.makedirs(DRAFT, exist_ok=True)
    shutil.rmtree(folder := f"{DRAFT}/git", ignore_errors=True)
    os.environ.update(GIT_DIR=folder)
    git("init", "--quiet", f"--object-format={'sha256' if len(wanted['commit']) > 40 else 'sha1'}")
    git("config", "core.bare", "false")
    os.environ.update(GIT_WORK_TREE=".", GIT_LFS_SKIP_SMUDGE="1")
    os.makedirs(f"{folder}/info", exist_ok=True)
    # The first checkout writes files as git stores them, because the pod has none of the user's filter programs.
    lists = {"shallow": wanted["shallow"], "info/exclude": wanted["ignored"], "info/attributes": ["* -filter"]}
    for name, lines in lists.items():
        if lines:
            with open(f"{folder}/{name}", "wb") as file:
                file.writelines(os.fsencode(f"{line}\n") for line in lines)
    git("index-pack", "--stdin", stdin=0)
    git("checkout", "--quiet", "--force", "-B", wanted["branch"], wanted["commit"])
    os.unlink(f"{folder}/info/attributes")
    if wanted["origin"]:
        git("remote", "add", "origin", wanted["origin"])
    _remember(wanted["commit"])
    os.rename(folder, ".git")
    os.rmdir(DRAFT)


COMMANDS = {"look": look, "take": take}
