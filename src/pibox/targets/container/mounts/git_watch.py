"""Notices when something that the host's git would run has changed. The config must stay writable for git to work."""

import hashlib
import json
import os
import re
from pathlib import Path

from pibox.core.errors import StepFailed
from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace
from pibox.targets.container.mounts import git

RUNS = r"""(?x)
    core\.(fsmonitor|hookspath|sshcommand|editor|pager|askpass|gitproxy|alternaterefscommand)
  | (alias|pager|include|includeif|hook|instaweb|sendemail|protocol)\..*
  | (credential|diff|difftool|merge|mergetool|filter|gpg|trailer|browser|man|guitool|tar|remote|uploadpack)\.(.*\.)?
    (helper|external|command|cmd|path|textconv|driver|clean|smudge|process|program|defaultkeycommand|uploadpack
     |receivepack|vcs|packobjectshook|tool|guitool)
  | sequence\.editor | interactive\.difffilter | init\.templatedir | web\.browser | imap\.tunnel | gc\.recentobjectshook
"""
RUNS_BY_VALUE = r"(?s)submodule\..*\.update\n!|url\.[^\n]*::|[^\n]*url\n\w+::"
Seen = dict[str, str]  # a digest for each, as a value may hold a token


def _look(workspace: Workspace) -> Seen:
    try:
        records = git.records(str(workspace.folder), "watch")
    except StepFailed:
        return {".git, which cannot be read": ""}
    values: dict[str, list[str]] = {}
    file = ""
    for key, value in records:
        if key == " config":
            file = os.path.relpath(value, workspace.folder)
        elif key in (" file", " broken", " stranger"):
            values[os.path.relpath(value[value.index("/") :], workspace.folder)] = [value]
        elif re.fullmatch(RUNS, key) or re.match(RUNS_BY_VALUE, f"{key}\n{value}"):
            values.setdefault(f"{re.sub(r'//[^/]*@', '//', key)} in {file}", []).append(key + value)
    return {name: hashlib.sha256(json.dumps(each).encode()).hexdigest() for name, each in values.items()}


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "git.json"


def _read(file: Path) -> dict[str, Seen]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _write(file: Path, approved: Seen, shown: Seen) -> None:
    write_atomically(file, json.dumps({"approved": approved, "shown": shown}).encode())


def _differing(approved: Seen, now: Seen) -> list[str]:
    return [name for name in now if now[name] != approved.get(name)]


def begin(workspace: Workspace) -> None:
    """Takes the hooks and settings that exist before the first box as approved."""
    if not _read(_file(workspace)):
        _write(_file(workspace), now := _look(workspace), now)


def changed(workspace: Workspace) -> list[str]:
    if not (stored := _read(_file(workspace))):
        return []
    if (now := _look(workspace)) != stored["shown"]:
        _write(_file(workspace), stored["approved"], now)
    return _differing(stored["approved"], now)


def warning(names: list[str]) -> str:
    return (
        f"A git hook, or a git setting that runs a program, has changed: {', '.join(names)}. Review it before "
        "you run git outside the box. If the change is yours, run: pibox trust"
    )


def approve(workspace: Workspace) -> list[str]:
    """Approves the changes that the user has been shown for each box of the workspace, and returns them."""
    changed(workspace)
    names = []
    for file in workspace.state.rglob("git.json"):
        if stored := _read(file):
            names += _differing(stored["approved"], stored["shown"])
            _write(file, stored["shown"], stored["shown"])
    return list(dict.fromkeys(names))
