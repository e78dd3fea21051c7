"""Runs restic, with only the options that it has had since version 0.11."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Sequence

from ..actions import Obstacle

TIME_LIMIT = 3600
PASSWORD = "pibox"  # restic insists on one. What protects the repository is that no box can reach it
INCOMPLETE = 3  # the status of a backup that could not read every file
EXCLUDE_LIMIT = 2000
INCLUDE_LIMIT = 300  # restic holds each path against each pattern
ABOUT_METADATA = re.compile(r"(?i)lchown|xattr")


class Restic:
    def __init__(self, program: str, repository: str, lock: int) -> None:
        """restic inherits the `lock` descriptor, so the lock lasts for as long as restic works."""
        self.program, self.repository, self.lock = program, repository, lock

    def ids(self) -> set[str]:
        folder = f"{self.repository}/snapshots"
        return {name for name in os.listdir(folder) if len(name) == 64} if os.path.isdir(folder) else set()

    def back_up(self, roots: Sequence[str], excluded: Sequence[str], parent: str | None) -> tuple[str, list[str]]:
        """Returns the new id, and restic's complaints. Past a limit, it stores more than it has to."""
        if not os.path.exists(f"{self.repository}/config"):
            shutil.rmtree(self.repository, ignore_errors=True)  # what a killed `init` has left
            self._run("init")
        before = self.ids()
        options = [f"--exclude={_pattern(path)}" for path in excluded[:EXCLUDE_LIMIT]]
        options += [f"--parent={parent}"] if parent in before else []
        done = self._run("backup", "--host=pibox", *options, "--", *roots, fine=(0, INCOMPLETE))
        (made,) = self.ids() - before
        return made, _lines(done) if done.returncode else []

    def extract(self, snapshot: str, paths: Collection[str], folder: str) -> None:
        """Writes at least these files into a folder, each under its absolute path."""
        depth = max(path.count("/") for path in paths)
        while len(paths) > INCLUDE_LIMIT:
            depth -= 1
            paths = {"/".join(path.split("/")[: depth + 1]) for path in paths}
        options = [f"--include={_pattern(path)}" for path in paths]
        done = self._run("restore", "--no-lock", f"--target={folder}", *options, snapshot, fine=(0, 1))
        errors = [line for line in _lines(done) if line.startswith("ignoring error")]
        if done.returncode and not (errors and all(map(ABOUT_METADATA.search, errors))):
            raise _failure("restore", done)

    def keep_only(self, wanted: set[str]) -> None:
        if spare := self.ids() - wanted:
            self._run("forget", *spare)
        self._run("prune")

    def _run(self, command: str, *arguments: str, fine: Sequence[int] = (0,)) -> subprocess.CompletedProcess[bytes]:
        locks = f"{self.repository}/locks"  # the caller has the only lock, so any of restic's own is stale
        for name in os.listdir(locks) if os.path.isdir(locks) else ():
            os.unlink(f"{locks}/{name}")
        place = os.path.dirname(self.repository)
        variables = {"RESTIC_PASSWORD": PASSWORD, "HOME": place, "TMPDIR": f"{place}/scratch", "USER": "pibox"}
        try:
            done = subprocess.run(
                [self.program, f"--repo={self.repository}", "--no-cache", "--quiet", command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=variables,
                pass_fds=[self.lock],
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise Obstacle(f"`restic {command}` did not finish in an hour.") from None
        if done.returncode not in fine:
            raise _failure(command, done)
        return done


def _pattern(path: str) -> str:
    return re.sub(r"[\\*?\[]", r"\\\g<0>", path)


def _lines(done: subprocess.CompletedProcess[bytes]) -> list[str]:
    return done.stderr.decode("utf-8", "replace").strip().splitlines()


def _failure(command: str, done: subprocess.CompletedProcess[bytes]) -> Obstacle:
    if b"no space left" in done.stderr:
        return Obstacle("The disk that holds the snapshots is full.")
    return Obstacle(f"`restic {command}` failed: {' '.join(_lines(done)[-3:])[-500:] or 'it was killed'}")
