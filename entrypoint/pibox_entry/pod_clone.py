"""pod_clone.py FOLDER COMMAND: keeps a pod's clone supplied with the user's commits.

    look        prints the commit that was last brought, and whether the folder holds something else than that clone
    take JSON   reads a git pack from stdin. It prints "kept" if the files stay at another commit

pibox sends this file as text, so that it also runs in an image that an older pibox built. It imports nothing of pibox.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from typing import Any

BROUGHT = "refs/remotes/pibox/yours"
DRAFT = ".pibox-cloning"  # the git folder, until every file has been checked out
QUIET = ("-c", "core.hooksPath=/dev/null", "-c", "safe.directory=*")


def git(*arguments: str, stdin: int = subprocess.DEVNULL, check: bool = True) -> str:
    done = subprocess.run(["git", *QUIET, *arguments], stdin=stdin, capture_output=True, text=True)
    if done.returncode and check:
        sys.exit(f"`git {arguments[0]}` failed in the pod: {done.stderr.strip()[-500:]}")
    return "" if done.returncode else done.stdout.strip()


def brought() -> str:
    return git("rev-parse", "--verify", "--quiet", BROUGHT, check=False) if os.path.lexists(".git") else ""


def look() -> dict[str, Any]:
    commit, names = brought(), set(os.listdir(".")) - {"lost+found"}
    return {"brought": commit, "is_foreign": bool(names) and not commit and DRAFT not in names}


def take(wanted: dict[str, Any]) -> None:
    commit, branch = wanted["commit"], f"refs/heads/{wanted['branch']}"
    if not (before := brought()):
        _clone(wanted)
        return
    git("index-pack", "--stdin", stdin=0)
    is_untouched = (git("symbolic-ref", "HEAD", check=False), git("rev-parse", "HEAD", check=False)) == (branch, before)
    if wanted["may_merge"] and is_untouched:
        git("merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", commit, check=False)
    git("update-ref", BROUGHT, commit)
    sys.stdout.write("" if git("rev-parse", "HEAD", check=False) == commit else "kept")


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
    git("update-ref", BROUGHT, wanted["commit"])
    os.rename(folder, ".git")
    os.rmdir(DRAFT)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if sys.argv[2] == "look":
        json.dump(look(), sys.stdout)
    else:
        take(json.loads(sys.argv[3]))
