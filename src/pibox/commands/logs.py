"""`logs`."""

import subprocess
from collections.abc import Callable

from pibox.core.errors import BadInput
from pibox.project.config.project import load_project
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import docker_cli
from pibox.targets.container.lookup import existing_box
from pibox.targets.container.network import journal

LINE_LIMIT = 5000  # the agent can write to the log


def text(workspace: Workspace) -> str:
    done = docker_cli.run("logs", f"--tail={LINE_LIMIT}", existing_box(workspace).id)
    return (done.stdout + done.stderr).decode("utf-8", "replace").strip()


def follow(workspace: Workspace, show: Callable[[str], None]) -> int:
    """Calls `show` with each line, until the box stops."""
    command = [docker_cli.program(), "logs", "--follow", f"--tail={LINE_LIMIT}", existing_box(workspace).id]
    with machine.current().spawn(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as client:
        assert client.stdout
        try:
            while line := client.stdout.readline(2**14):
                show(line.decode("utf-8", "replace").rstrip("\n"))
        except BaseException:
            client.kill()
            raise
    if client.returncode:
        docker_cli.require()
    return client.returncode


def requests(workspace: Workspace) -> tuple[list[journal.Row], list[str]]:
    """Returns what the box has asked its gateway for, and the current seal.allow."""
    if not (seal := load_project(workspace).config.seal):
        raise BadInput("usage", "Only a sealed box has a log of its network requests.", "Add [seal] to pibox.toml.")
    return journal.rows(workspace), seal.allow
