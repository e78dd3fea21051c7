"""Finds the Node, rg and fd that an install uses, and unpacks those that were uploaded."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from ..protocol import EntryError
from ..vendor.npm import OLDEST_NODE, VendorError
from .layout import Layout, remove

SETS = {"node": ("node", "npm"), "search": ("rg", "fd")}


def stamp(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    found = os.stat(path)
    return f"{found.st_size} {found.st_mtime_ns}"


def describe_node(program: str | None) -> dict[str, Any] | None:
    """Describes a usable Node. It asks Node for its real path, because a version manager's shim can change."""
    if not program:
        return None
    try:
        ask = [program, "-p", "JSON.stringify([process.execPath, process.versions.node])"]
        path, version = json.loads(subprocess.run(ask, capture_output=True, timeout=30).stdout)
        is_new = tuple(map(int, version.split(".")[:2])) >= OLDEST_NODE
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    has_npm = os.path.exists(os.path.join(os.path.dirname(path), "npm"))
    return {"path": path, "version": version, "stamp": stamp(path)} if is_new and has_npm else None


class Programs:
    def __init__(self, layout: Layout, platform: str | None) -> None:
        """Without a `platform`, conda-forge has nothing for this machine."""
        self.layout, self.platform = layout, platform
        pinned, own = layout.about().get("node"), str(self.folder("node") / "bin/node")
        if pinned and stamp(pinned["path"]) == pinned["stamp"]:  # whatever a project puts first on PATH today
            self.node: dict[str, Any] | None = pinned
        else:
            candidates = (pinned and pinned["path"], shutil.which("node"), own)
            self.node = next(filter(None, map(describe_node, candidates)), None)
        where = str(self.folder("search") / "bin") if platform else None
        self.search = {"rg": shutil.which("rg", path=where), "fd": shutil.which("fd", path=where)}
        self.search["fd"] = self.search["fd"] or shutil.which("fdfind", path=where)

    def folder(self, name: str) -> Path:
        return self.layout.programs / f"{name}-{self.platform}"

    @property
    def lacking(self) -> list[str]:
        return ([] if self.node else ["node"]) + ([] if all(self.search.values()) else ["search"])

    def unpack(self, name: str, archive: str) -> None:
        folder, draft = self.folder(name), self.layout.scratch / name
        remove(draft)
        draft.mkdir(parents=True)
        try:
            done = subprocess.run(["tar", "-xzof", archive, "-C", str(draft)], capture_output=True, text=True)
            if done.returncode:
                raise VendorError("unpack", done.stderr.strip()[-500:])
            self._require_runs(draft, name)
            remove(folder)
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
        finally:
            remove(draft)
        os.unlink(archive)

    def _require_runs(self, folder: Path, name: str) -> None:
        program = folder / "bin" / SETS[name][0]
        try:
            done = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60)
            fault = (done.stderr.strip() or f"status {done.returncode}") if done.returncode else None
        except OSError as error:
            fault = f"{error.strerror}. Is {self.layout.root} on a noexec mount?"
        if fault:
            raise EntryError(f"conda-forge's {program.name} does not run here: {fault}")
