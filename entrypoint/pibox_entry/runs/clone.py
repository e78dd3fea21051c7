"""The run's private clone: creating it, committing what is left in it, and packing its new commits."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress
from typing import Any

from ..actions import Obstacle
from .folder import RunFolder

TIME_LIMIT = 600
OTHERS_LIMIT = 20
RESULT = "refs/pibox/result"
SUBJECT_WIDTH = 72
QUIET = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "safe.directory=*")
# The box has none of the user's filter programs, and nothing would bring new Git LFS objects back.
WITHOUT_FILTERS = "* -filter\n"


class Clone:
    def __init__(self, path: str, run: RunFolder) -> None:
        self.path, self.run, self.task = path, run, run.task
        self.own, self.spare = f"{path}/.git", f"{run.path}/spare.git"

    def _git(
        self, git_folder: str, *arguments: str, stdin: int = subprocess.DEVNULL, variables: dict[str, str] | None = None
    ) -> str:
        settings = [word for setting in QUIET for word in ("-c", setting)]
        where = {"GIT_DIR": git_folder, **({} if arguments[0] == "init" else {"GIT_WORK_TREE": self.path})}
        try:
            done = subprocess.run(
                ["git", *settings, *arguments],
                cwd=self.path,
                env={**os.environ, **where, **(variables or {})},
                stdin=stdin,
                capture_output=True,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise Obstacle(f"`git {arguments[0]}` did not finish in {TIME_LIMIT} s.") from None
        if done.returncode:
            raise Obstacle(f"`git {arguments[0]}` failed: {done.stderr.decode('utf-8', 'replace').strip()[-500:]}")
        return done.stdout.decode("utf-8", "replace").strip()

    def _init(self, git_folder: str) -> None:
        self._git(git_folder, "init", "--quiet", f"--object-format={'sha256' if len(self.task.base) > 40 else 'sha1'}")
        os.makedirs(f"{git_folder}/info", exist_ok=True)
        _append(f"{git_folder}/info/attributes", WITHOUT_FILTERS)
        _append(f"{git_folder}/info/exclude", "".join(f"{line}\n" for line in self.task.ignored))

    def create(self, pack: int) -> None:
        self._init(self.own)
        if self.task.shallow:
            _append(f"{self.own}/shallow", "".join(f"{commit}\n" for commit in self.task.shallow))
        self._git(self.own, "index-pack", "--stdin", stdin=pack)
        self._git(self.own, "checkout", "--quiet", "-b", self.task.branch, self.task.base)

    def commit_the_rest(self) -> dict[str, Any]:
        """Returns the last commit, and notes. If the agent has destroyed the repository, its files still count."""
        with suppress(Obstacle, OSError):
            self._git(self.own, "cat-file", "-e", self.task.base)
            work = self._commit(self.own, self._head())
            self._git(self.own, "rev-list", "--quiet", "--objects", work["tip"], f"^{self.task.base}")
            return {**work, "others": self._others(work["tip"])}
        shutil.rmtree(self.spare, ignore_errors=True)
        self._init(self.spare)
        return {**self._commit(self.spare, None), "is_files_only": True}

    def _others(self, tip: str) -> dict[str, str]:
        """Returns the branches and the stash that have commits which the result lacks."""
        options = [f"--no-merged={tip}", f"--no-merged={self.task.base}", f"--count={OTHERS_LIMIT}"]
        with suppress(Obstacle):
            listed = self._git(
                self.own, "for-each-ref", *options, "--format=%(refname) %(objectname)", "refs/heads", "refs/stash"
            )
            return dict(line.partition(" ")[::2] for line in listed.splitlines())
        return {}

    def _head(self) -> str:
        with suppress(Obstacle):
            return self._git(self.own, "rev-parse", "--verify", "HEAD^{commit}")
        return self.task.base

    def _commit(self, git_folder: str, parent: str | None) -> dict[str, Any]:
        notes = []
        with suppress(FileNotFoundError):  # of a git that was ended along with the agent
            os.unlink(f"{git_folder}/index.lock")
        try:
            self._git(git_folder, "add", "--all", "--ignore-errors")
        except Obstacle as obstacle:
            if "fatal" in str(obstacle) and "adding files failed" not in str(obstacle):
                raise
            notes.append(f"Some files could not be committed. {obstacle}")
        tree, tip = self._git(git_folder, "write-tree"), parent
        if not tip or tree != self._git(git_folder, "rev-parse", f"{tip}^{{tree}}"):
            name, address = self.task.author
            who = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
            who.update({f"GIT_{role}_EMAIL": address for role in ("AUTHOR", "COMMITTER")})
            parents = ["-p", parent] if parent else []
            tip = self._git(
                git_folder, "commit-tree", "--no-gpg-sign", *parents, "-m", self._message(), tree, variables=who
            )
            with suppress(Obstacle):  # so that the checks find a clean working tree
                self._git(git_folder, "update-ref", "HEAD", tip)
        return {"tip": tip, "notes": notes, "is_files_only": False}

    def _message(self) -> str:
        task = " ".join(self.task.prompt[:1000].replace("\0", "").split())
        subject = task if len(task) <= SUBJECT_WIDTH else f"{task[: SUBJECT_WIDTH - 3]}..."
        return f"{subject}\n\nThis is what the agent left uncommitted on {self.task.branch}."

    def bundle(self, work: dict[str, Any]) -> str | None:
        """Returns the file, or None if the user's repository has every commit already."""
        git_folder, known = (self.spare, []) if work["is_files_only"] else (self.own, [f"^{self.task.base}"])
        tips = {f"{RESULT}-{number}": tip for number, tip in enumerate([work["tip"], *work.get("others", {}).values()])}
        if not self._git(git_folder, "rev-list", "--max-count=1", *tips.values(), *known):
            return None
        file = f"{self.run.path}/result.bundle"
        with suppress(FileNotFoundError):
            os.unlink(f"{file}.lock")
        for ref, tip in tips.items():
            self._git(git_folder, "update-ref", ref, tip)
        self._git(git_folder, "bundle", "create", "--quiet", file, *tips, *known)
        return file


def _append(path: str, text: str) -> None:
    with open(path, "ab") as file:
        file.write(os.fsencode(text))
