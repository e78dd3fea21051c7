"""Inspects containers through the engine's socket, for the fast path. Starting the CLI takes ten times as long."""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pibox.core import inputs
from pibox.system import machine
from pibox.system.engine import docker_cli
from pibox.system.engine.objects import Container


def leading_to(container: Container) -> str | None:
    """Returns the socket that the user's CLI uses, if this container is there. What chooses it becomes an input."""
    if machine.current() is not machine.HERE or docker_cli.program() != "docker":
        return None
    _, _, chosen = map(inputs.variable, ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"))
    inputs.watch((folder := Path(chosen or "~/.docker").expanduser()) / "config.json")
    inputs.watch_tree(folder / "contexts/meta")
    address = docker_cli.run("context", "inspect", "--format={{.Endpoints.docker.Host}}", check=False).text
    with suppress(OSError, ValueError):
        if address.startswith("unix://") and inspect(path := address.removeprefix("unix://"), [container.id]):
            return path
    return None


def inspect(path: str, names: Sequence[str]) -> list[Container]:
    """Returns nothing unless every container exists. http.client would take longer to import than the CLI to run."""
    found = []
    for name in names:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
            connection.settimeout(docker_cli.ANSWER_TIME)
            connection.connect(path)
            connection.sendall(f"GET /containers/{name}/json HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
            head, _, body = answer.read().partition(b"\r\n\r\n")
        if head.split()[1:2] != [b"200"]:
            return []
        found.append(Container.parse(json.loads(body)))
    return found
