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
from pibox_entry.urls import without_login

RUNS = r"""(?x)
    core\.(fsmonitor|hookspath|sshcommand|editor|pager|askpass|gitproxy|alternaterefscommand)
  | (alias|pager|include|includeif|hook|instaweb|sendemail|protocol)\..*
  | (credential|diff|difftool|merge|mergetool|filter|gpg|trailer|browser|man|guitool|tar|remote|uploadpack)\.(.*\.)?
    (helper|external|command|cmd|path|textconv|driver|clean|smudge|process|program|defaultkeycommand|uploadpack
     |receivepack|vcs|packobjectshook|tool|guitool)
  | sequence\.editor | interactive\.difffilter | init\.templatedir | web\.browser | imap\.tunnel | gc\.recentobjectshook
  | lfs\.(customtransfer\..*\.(path|args)|extension\..*\.(clean|smudge)|(.*\.)?standalonetransferagent)
"""
RUNS_BY_VALUE = r"(?s)submodule\..*\.update\n!|url\.[^\n]*::|[^\n]*url\n\w+::"
LOCAL_PATH = r"file:|[^:]*(/|\Z)"  # git takes an address for a path unless a colon comes before any slash
Seen = dict[str, str]  # a digest for each, as a value may hold a token
Settings = list[tuple[str, str]]


def _look(workspace: Workspace) -> Seen:
    try:
        records = git.records(str(workspace.folder), "watch")
    except StepFailed:
        return {".git, which cannot be read": ""}
    values: dict[str, list[str]] = {}
    configs: dict[str, Settings] = {}
    settings: Settings = []
    for key, value in records:
        if key == " config":
            settings = configs.setdefault(value, [])
        elif key in (" file", " broken", " stranger"):
            values[os.path.relpath(value[value.index("/") :], workspace.folder)] = [value]
        else:
            settings.append((key, value))
    for path, settings in configs.items():
        shared = configs.get(re.sub(r"(/worktrees/[^/]+)?/config\.worktree$", "/config", path), [])
        file = os.path.relpath(path, workspace.folder)
        for key, value in _risky(settings, _remotes(settings) | _remotes(shared)):
            values.setdefault(f"{without_login(key)} in {file}", []).append(key + value)
    return {name: hashlib.sha256(json.dumps(each).encode()).hexdigest() for name, each in values.items()}


def _remotes(settings: Settings) -> set[str]:
    """Returns the names of the remotes that have an address. git ignores a name that starts with a slash."""
    return {match[1] for key, _ in settings if (match := re.fullmatch(r"remote\.([^/].*)\.url", key))}


def _risky(settings: Settings, remotes: set[str]) -> Settings:
    """Returns the settings that run a program, or that make git write files or run hooks in another folder."""
    usual_tree = dict(settings).get(" usual-tree")
    return [
        (key, value)
        for key, value in settings
        if re.fullmatch(RUNS, key)
        or re.match(RUNS_BY_VALUE, f"{key}\n{value}")
        or _names_local_repository(key, value, remotes)
        or (key == "core.worktree" and value != usual_tree)
    ]


def _names_local_repository(key: str, value: str, remotes: set[str]) -> bool:
    """A push to a path runs the hooks of the repository there, on this machine."""
    if re.fullmatch(r"remote\..*\.(url|pushurl)", key):
        return bool(re.match(LOCAL_PATH, value))
    if rewrite := re.fullmatch(r"url\.(.*)\.(insteadof|pushinsteadof)", key):
        return bool(re.match(LOCAL_PATH, rewrite[1]))
    if re.fullmatch(r"remote\.pushdefault|branch\..*\.(remote|pushremote)", key):
        return value != "." and value not in remotes and bool(re.match(LOCAL_PATH, value))
    return False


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
