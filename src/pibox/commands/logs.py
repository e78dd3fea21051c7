"""`logs`."""

import subprocess

from pibox import engine
from pibox.box.state import existing_box
from pibox.config.project import load_project
from pibox.errors import BadInput
from pibox.seal import journal
from pibox.workspace import Workspace


def text(workspace: Workspace) -> str:
    done = engine.run("logs", existing_box(workspace).id)
    return (done.stdout + done.stderr).decode("utf-8", "replace").strip()


def follow(workspace: Workspace) -> int:
    command = engine.argv("logs", "--follow", existing_box(workspace).id)
    if status := subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT).returncode:
        engine.require()
    return status


def requests(workspace: Workspace) -> tuple[list[journal.Row], list[str]]:
    """Returns what the box has asked its gateway for, and the current seal.allow."""
    if not (seal := load_project(workspace).config.seal):
        raise BadInput("usage", "Only a sealed box has a log of its network requests.", "Add [seal] to pibox.toml.")
    return journal.rows(workspace), seal.allow
