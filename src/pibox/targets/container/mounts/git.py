"""Mounts the workspace's git repository: writable, except for its hooks and other worktrees' data."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs, process
from pibox.core.errors import StepFailed
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine.objects import Mount

TIME_LIMIT = 20
MOUNT_LIMIT = 600


class Repository(NamedTuple):
    mounts: list[Mount]
    own: str | None  # its git folder
    common: str | None  # the one that its worktrees share
    settings: list[tuple[str, str]]  # that git in the box needs
    notes: list[str]


def records(folder: str, mode: str) -> list[tuple[str, str]]:
    """Runs git.sh, and returns its records."""
    there = machine.current()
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
        records(str(workspace.folder), "prepare") if prepare else inputs.read(records, str(workspace.folder), "look")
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
    return Repository(mounts, dict(output).get(" own"), dict(output).get(" common"), settings, notes)


def tracked(workspace: Workspace, paths: list[str]) -> list[str]:
    """Returns the files at or below these paths that git tracks."""
    return inputs.read(_tracked, str(workspace.folder), paths)


def _tracked(folder: str, paths: list[str]) -> list[str]:
    """Runs `git ls-files`. The only program of the repository's that this could start, its fsmonitor, is turned off."""
    git = ["env", "GIT_ALLOW_PROTOCOL=none", "git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*"]
    command = [*git, "--literal-pathspecs", "-C", folder, "ls-files", "-z", "--recurse-submodules", "--", *paths]
    return os.fsdecode(machine.current().run(command, timeout=TIME_LIMIT, check=False).stdout).split("\0")[:-1]


def config_for_box(workspace: Workspace, repository: Repository) -> str:
    """Returns the box's git config. It takes only the name and the email from the user's own."""
    lines = []
    for key, value in [*inputs.read(_identity, str(workspace.root)).items(), *repository.settings]:
        section, _, name = key.partition(".")
        quoted = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", "\\n")
        lines.append(f'[{section}] {name} = "{quoted}"')
    return "\n".join(lines)


def _identity(folder: str) -> dict[str, str]:
    """Returns the user's git name and email in this folder, which an includeIf may change."""
    ask = ["git", "-C", folder, "config", "--show-scope", "-z", "--get-regexp", r"^user\.(name|email)$"]
    try:
        words = process.run(ask, cwd="/", timeout=TIME_LIMIT, check=False).text.split("\0")
    except (FileNotFoundError, process.TimedOut):
        return {}
    pairs = zip(words[::2], words[1::2], strict=False)
    return dict(setting.partition("\n")[::2] for scope, setting in pairs if scope in ("global", "system"))
