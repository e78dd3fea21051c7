"""Inspects containers through the engine's socket, for the fast path. Starting the CLI takes ten times as long."""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pibox.core import inputs
from pibox.core.paths import user_path
from pibox.system import machine
from pibox.system.engine import docker_cli
from pibox.system.engine.objects import Container, image_id


def leading_to(container: Container) -> str | None:
    """Returns the socket that the user's CLI uses, if this container is there. What chooses it becomes an input."""
    if machine.current() is not machine.HERE or docker_cli.program() != "docker":
        return None
    _, _, chosen = map(inputs.variable, ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"))
    inputs.watch((folder := user_path(chosen or "~/.docker")) / "config.json")
    inputs.watch_tree(folder / "contexts/meta")
    address = docker_cli.run("context", "inspect", "--format={{.Endpoints.docker.Host}}", check=False).text
    with suppress(OSError, ValueError):
        if address.startswith("unix://") and inspect(path := address.removeprefix("unix://"), [container.id]):
            return path
    return None


def inspect(path: str, names: Sequence[str]) -> list[Container]:
    """Returns nothing unless every container exists."""
    found = [_get(path, f"/containers/{name}/json") for name in names]
    return list(map(Container.parse, found)) if all(found) else []


def image_id_of(path: str, name: str) -> str | None:
    found = _get(path, f"/images/{name}/json")
    return image_id(found["Id"]) if found else None


def _get(path: str, resource: str) -> Any:
    """Returns None if there is no such object. http.client would take longer to import than the CLI to run."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
        connection.settimeout(docker_cli.ANSWER_TIME)
        connection.connect(path)
        connection.sendall(f"GET {resource} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
        head, _, body = answer.read().partition(b"\r\n\r\n")
    return json.loads(body) if head.split()[1:2] == [b"200"] else None
