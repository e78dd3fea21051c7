"""`logs`."""

import subprocess

from pibox.core.errors import BadInput
from pibox.project.config.project import load_project
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_cli
from pibox.targets.container.lookup import existing_box
from pibox.targets.container.network import journal


def text(workspace: Workspace) -> str:
    done = docker_cli.run("logs", existing_box(workspace).id)
    return (done.stdout + done.stderr).decode("utf-8", "replace").strip()


def follow(workspace: Workspace) -> int:
    command = docker_cli.argv("logs", "--follow", existing_box(workspace).id)
    if status := subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT).returncode:
        docker_cli.require()
    return status


def requests(workspace: Workspace) -> tuple[list[journal.Row], list[str]]:
    """Returns what the box has asked its gateway for, and the current seal.allow."""
    if not (seal := load_project(workspace).config.seal):
        raise BadInput("usage", "Only a sealed box has a log of its network requests.", "Add [seal] to pibox.toml.")
    return journal.rows(workspace), seal.allow
