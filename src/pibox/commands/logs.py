"""`logs`."""

import subprocess
from collections.abc import Callable

from pibox.core.advice import advise
from pibox.core.errors import BadInput, NotRunning, StepFailed
from pibox.project import trust
from pibox.project.config.project import load_project
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import docker_cli
from pibox.targets.container.lookup import existing_box
from pibox.targets.container.network import journal, rules
from pibox.targets.container.services import containers as services

LINE_LIMIT = 5000  # the agent can write to the log
SERVICE_LINES = 20


def text(workspace: Workspace, service: str | None = None) -> str:
    """Returns a service's log, or else the box's log and the last lines of each service."""
    if service is not None:
        return _last_lines(_service_id(workspace, service), LINE_LIMIT)
    done = docker_cli.run("logs", f"--tail={LINE_LIMIT}", existing_box(workspace).id)
    parts = [(done.stdout + done.stderr).decode("utf-8", "replace").strip()]
    for name, container in services.of_box(workspace.name).items():
        heading = f"The last lines of the service {name}. For more, run: {advise('logs', '--service', name)}"
        parts.append(f"{heading}\n{_last_lines(container.id, SERVICE_LINES)}".strip())
    return "\n\n".join(filter(None, parts))


def _service_id(workspace: Workspace, service: str) -> str:
    if service in (found := services.of_box(workspace.name)):
        return found[service].id
    if service in (configured := load_project(workspace).config.services):
        raise NotRunning("service-absent", f"The service {service} has not been started.", f"Run: {advise('up')}")
    known = ", ".join({**configured, **found})
    hint = f"The services are: {known}" if known else "pibox.toml has no [services]."
    raise BadInput("usage", f"There is no service named {service}.", hint)


def _last_lines(container_id: str, count: int) -> str:
    """Keeps stdout and stderr in the order in which they were written."""
    lines: list[str] = []
    if _read_log([f"--tail={count}", container_id], lines.append):
        raise StepFailed("engine", f"`{docker_cli.program()} logs` failed: {' '.join(lines[-1:])}")
    return "\n".join(lines)


def follow(workspace: Workspace, show: Callable[[str], None], service: str | None = None) -> int:
    """Calls `show` with each line, until the box or the service stops."""
    container_id = existing_box(workspace).id if service is None else _service_id(workspace, service)
    return _read_log(["--follow", f"--tail={LINE_LIMIT}", container_id], show)


def _read_log(arguments: list[str], show: Callable[[str], None]) -> int:
    command = [docker_cli.program(), "logs", *arguments]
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


def requests(workspace: Workspace) -> list[journal.Row]:
    """Returns what the box has asked its gateway for."""
    if not (project := trust.as_approved(workspace)).config.seal:
        raise BadInput("usage", "Only a sealed box has a log of its network requests.", "Add [seal] to pibox.toml.")
    return journal.rows(workspace, rules.named_hosts(project))
