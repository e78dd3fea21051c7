"""copy_workspace.py WORKSPACE all|pi: runs in a throwaway home, copies the workspace into it, and prints where.

Standard library of Python 3.9 only. With `pi`, it copies only what pi reads from a project when it starts.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

READ_BY_PI = (".pi", ".agents", ".mcp.json", "AGENTS.md", "AGENTS.override.md", "CLAUDE.md")
PATH_SETTINGS = ("packages", "extensions", "skills", "prompts", "themes")
SIZE_LIMIT, FILE_LIMIT = 2 * 2**30, 200_000


class Copier:
    def __init__(self, workspace: Path, copy: Path) -> None:
        self.workspace, self.copy, self.size, self.files = workspace, copy, 0, 0

    def take(self, path: Path) -> None:
        """Copies a link to a place inside the workspace as a link into the copy, so that no write gets out."""
        copy = self.copy / path.relative_to(self.workspace)
        if os.path.lexists(copy) or not os.path.lexists(path):
            return
        self.size, self.files = self.size + path.lstat().st_size, self.files + 1
        if self.size > SIZE_LIMIT or self.files > FILE_LIMIT:
            sys.exit(f"{self.workspace} is over the limit of 2 GiB and {FILE_LIMIT:,} files for a throwaway copy.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            real = Path(os.path.realpath(path))
            is_inside = real.is_relative_to(self.workspace)
            copy.symlink_to(self.copy / real.relative_to(self.workspace) if is_inside else real)
            if is_inside and real != self.workspace:
                self.take(real)
        elif path.is_dir():
            copy.mkdir()
            with suppress(PermissionError):
                for child in path.iterdir():
                    self.take(child)
        elif path.is_file() and path.name != ".git":  # a worktree's .git file leads to the real repository
            with suppress(PermissionError):
                shutil.copy(path, copy)


def read_object(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        content = json.loads(file.read_bytes())
        return content if isinstance(content, dict) else {}
    return {}


def replace(file: Path, content: dict[str, Any]) -> None:
    file.unlink()  # it may be a link to the user's own
    file.write_text(json.dumps(content))


def keep_trust(workspace: Path, copy: Path) -> None:
    """pi looks for a decision on the project's folder, and then on each folder above it."""
    file = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent", "trust.json").expanduser()
    decisions = read_object(file)
    for folder in map(str, (workspace, *workspace.parents)):
        if isinstance(decisions.get(folder), bool):
            replace(file, {**decisions, str(copy): decisions[folder]})
            return


def keep_paths(workspace: Path, copy: Path) -> None:
    """A path in the project's settings that leads out of .pi keeps pointing to the real files."""

    def kept(entry: Any) -> Any:
        if isinstance(entry, dict) and "source" in entry:
            return {**entry, "source": kept(entry["source"])}
        return os.path.normpath(workspace / ".pi" / entry) if str(entry).startswith("..") else entry

    file = copy / ".pi/settings.json"
    settings = read_object(file)
    if file.parent.resolve().is_relative_to(copy) and settings:
        lists = {key: list(map(kept, settings[key])) for key in PATH_SETTINGS if isinstance(settings.get(key), list)}
        replace(file, {**settings, **lists})


def main(folder: str, extent: str) -> None:
    workspace = Path(folder).resolve()
    copy = Path.home().resolve() / "workspace" / workspace.name
    copy.mkdir(parents=True)
    copier = Copier(workspace, copy)
    for name in os.listdir(workspace) if extent == "all" and workspace.is_dir() else READ_BY_PI:
        copier.take(workspace / name)
    if (workspace / ".git").exists() and not (copy / ".git").exists() and shutil.which("git"):
        subprocess.run(
            ["git", "init", "--quiet", "--template=", str(copy)], capture_output=True
        )  # hooks may expect one
    keep_trust(workspace, copy)
    keep_paths(workspace, copy)
    sys.stdout.write(json.dumps(str(copy)))


if __name__ == "__main__":
    main(*sys.argv[1:])
