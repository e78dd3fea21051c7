"""Reads the snapshots of the store's format 1, which restic holds, until they have expired.

restic/           the repository
snapshots/ID      a snapshot's record
listings/ID.PART  the mode, size, stamp, link target and shared inode of each path
undoing/KEY       an undo that was killed
"""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
import stat
import subprocess
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..protocol import EntryError
from . import checkpoint, git
from .scan import LeftOut
from .scope import HOME, Scope, is_under
from .store import DAY, GIT_HISTORY, GIT_INDEX, GIT_REF, UNSAVED, Area, Step, Version

KEPT_DAYS = 60
TIME_LIMIT = 3600
PASSWORD = "pibox"  # restic insists on one
INCLUDE_LIMIT = 300  # restic holds each path against each pattern


class ResticSnapshots:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def _read(self, name: str) -> Any:
        with open(f"{self.folder}/{name}", "rb") as file:
            try:
                return json.loads(zlib.decompress(file.read()))
            except (zlib.error, ValueError):
                raise EntryError(f"The file {name} among the snapshots is damaged.") from None

    def _names(self, kind: str) -> list[str]:
        place = f"{self.folder}/{kind}"
        return [f"{kind}/{name}" for name in os.listdir(place)] if os.path.isdir(place) else []

    def records(self, folder: str | None = None) -> list[dict[str, Any]]:
        """Returns the newest first."""
        found = [each for each in map(self._read, self._names("snapshots")) if folder in (None, each["folder"])]
        return sorted(found, key=lambda each: -each["time"])

    @staticmethod
    def step_of(record: dict[str, Any]) -> Step:
        name, parts = record["id"], " ".join(record["parts"])
        return Step(name, name, record["folder"], record["reason"], record["time"], 0, "", parts)

    def forget_killed_undo(self) -> dict[str, Any] | None:
        """Returns the ids of the `snapshot` that it was restoring, and of the one that it had `saved`."""
        for name in self._names("undoing"):
            begun = dict(self._read(name))
            os.unlink(f"{self.folder}/{name}")
            return begun
        return None

    def versions(self, scope: Scope, area: Area, snapshot: str) -> dict[str, Version | None]:
        """Returns what each path held, as far as the snapshot knows. What differs now is copied into the store."""
        part = self._read(f"snapshots/{snapshot}")["parts"][area.part]
        listed, *unknown = self._read(f"listings/{part['restic']}.{area.part}")
        left_out, skipped = LeftOut(scope.leave_out()), {path for paths in unknown for path in paths}
        now = {path: each for path, each in area.entries() if area.version(path) and is_under(path, part["roots"])}
        wanted: dict[str, Version | None] = dict.fromkeys(path for path in now if not is_under(path, skipped))
        repositories = [path[:-5] for path in listed if path.endswith("/HEAD") and _is_repository(path[:-5], listed)]
        roles = {path: _role_in(path, repositories) for path in listed if not left_out.covers(path)}
        unchanged = {path for path in roles if path in now and listed[path][2] == now[path].stamp}
        unchanged -= {path for path in unchanged if now[path].version.is_unsaved or not now[path].version.is_file}
        needed = [path for path in roles if stat.S_ISREG(listed[path][0]) and path not in unchanged]
        needed += [path for each in repositories for path in (f"{each}/config",) if path in listed]
        with self._extracted(part["restic"], needed) as copy:
            for path, role in roles.items():
                mode, size, _, target, inode = listed[path]
                if path in unchanged:
                    wanted[path] = now[path].version
                elif role is not None and stat.S_ISREG(mode):
                    wanted[path] = Version(mode, UNSAVED, size, role)  # if it vanished while the snapshot was taken
                    with suppress(OSError):
                        os.chmod(copy + path, 0o600)
                        found = checkpoint.saved(area.store, copy + path, role, 0).version
                        wanted[path] = found._replace(mode=mode, inode=inode)
                elif role is not None and not stat.S_ISSOCK(mode):
                    wanted[path] = Version(mode, target, 0, role)
            for folder in repositories:
                wanted |= _refs_and_index(folder, copy + folder)
        transcripts = [os.path.realpath(f"{scope.agent}/sessions")] if area.part == HOME else []
        for path, old in [each for each in wanted.items() if each[0] in now and is_under(each[0], transcripts)]:
            if not old or (old.is_file and checkpoint.has_only_grown(area.store, old, path)):
                del wanted[path]
        return wanted

    @contextmanager
    def _extracted(self, snapshot: str, paths: Collection[str]) -> Iterator[str]:
        """Yields a folder that has these files under their absolute paths, if the snapshot has them."""
        scratch = os.path.realpath(f"{self.folder}/scratch")
        depth = max((path.count("/") for path in paths), default=0)
        while len(paths) > INCLUDE_LIMIT:
            depth -= 1
            paths = {"/".join(path.split("/")[: depth + 1]) for path in paths}
        options = ["--include=" + re.sub(r"[\\*?\[]", r"\\\g<0>", path) for path in paths]
        try:
            if paths:
                self._restic("restore", "--no-lock", f"--target={scratch}", *options, snapshot)
            _open_up(scratch)
            yield scratch
        finally:
            _open_up(scratch)
            shutil.rmtree(scratch, ignore_errors=True)

    def expire(self, now: float) -> None:
        records = self.records()
        kept = [each for each in records if now - each["time"] < KEPT_DAYS * DAY]
        if len(kept) == len(records):
            return
        needed = {f"{part['restic']}.{name}" for each in kept for name, part in each["parts"].items()}
        if not kept:
            shutil.rmtree(f"{self.folder}/restic", ignore_errors=True)
        elif spare := {*map(os.path.basename, self._names("restic/snapshots"))} - {each[:64] for each in needed}:
            for name in self._names("restic/locks"):  # the caller has the only lock, so any of restic's own is stale
                os.unlink(f"{self.folder}/{name}")
            self._restic("forget", "--prune", "--max-unused=0", *spare)
        listings = (name for name in self._names("listings") if os.path.basename(name) not in needed)
        for name in [*listings, *(f"snapshots/{each['id']}" for each in records if each not in kept)]:
            os.unlink(f"{self.folder}/{name}")

    def _restic(self, command: str, *arguments: str) -> None:
        """A native install has its own restic beside the stores."""
        beside = glob.glob(f"{glob.escape(os.path.dirname(self.folder))}/restic-*[0-9]")
        words = [*(beside[:1] or ["restic"]), f"--repo={self.folder}/restic", "--no-cache", "--quiet", command]
        variables = {"RESTIC_PASSWORD": PASSWORD, "HOME": self.folder, "TMPDIR": self.folder, "USER": "pibox"}
        variables["PATH"] = os.environ.get("PATH", os.defpath)
        try:
            done = subprocess.run(
                [*words, *arguments], input=b"", capture_output=True, env=variables, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            raise EntryError(f"`restic {command}` did not finish in an hour.") from None
        lines = done.stderr.decode("utf-8", "replace").strip().splitlines()
        errors = [line for line in lines if line.startswith("ignoring error")]
        if done.returncode and not (errors and all(re.search(r"(?i)lchown|xattr", line) for line in errors)):
            raise EntryError(f"`restic {command}` failed: {' '.join(lines[-3:])[-500:] or 'it was killed'}")


def _is_repository(folder: str, listed: Collection[str]) -> bool:
    is_named = folder.endswith(".git") or ".git/" in folder
    return is_named and (f"{folder}/objects" in listed or f"{folder}/commondir" in listed)


def _role_in(path: str, repositories: list[str]) -> str | None:
    folder = max((each for each in repositories if path.startswith(f"{each}/")), key=len, default="")
    names = path[len(folder) + 1 :].split("/")
    if not folder:
        return ""
    roles = [git.role_of("/".join(names[: depth + 1])) for depth in range(len(names))]
    return roles[-1] if all(roles) else None


def _refs_and_index(folder: str, copy: str) -> dict[str, Version | None]:
    found: dict[str, Version | None] = {}
    for name, value in git.read_refs(copy).items():
        found[f"{folder}{git.REFS}/{name}"] = Version(0, value, 0, GIT_HISTORY if git.is_remote(name) else GIT_REF)
    for name, value in git.read_index(copy).items():
        found[f"{folder}{git.INDEX}/{name}"] = Version(0, value, 0, GIT_INDEX)
    return found


def _open_up(scratch: str) -> None:
    """restic gives each folder that it extracts its old mode, which may forbid reading or deleting in it."""
    for parent, folders, _ in os.walk(scratch):
        for path in (f"{parent}/{name}" for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
