"""The only code that deletes anything from an engine.

An object is pibox's own if it has the exact name that pibox asked for, and pibox's label. Both are checked here and
not left to the engine: Podman joins filters with OR, and takes the start of a volume's name for the whole.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from pibox.core.errors import StepFailed
from pibox.core.process import Done, Input
from pibox.system.engine import docker_api, docker_cli, spec
from pibox.system.engine.labels import HELPER, IMAGE
from pibox.system.engine.objects import Container
from pibox.system.engine.operation import EngineOperation
from pibox.system.engine.spec import ContainerSpec


def container(label: str, name: str) -> Container | None:
    found = docker_api.container(name)
    return found if found and found.name == name and label in found.labels else None


def remove_container(label: str, name: str, *, with_anonymous_volumes: bool = False) -> None:
    """Kills the container if it is running."""
    if found := container(label, name):
        with suppress(docker_api.Missing):  # by its id, in case another container has taken the name since the check
            docker_api.remove_container(found.id, with_anonymous_volumes=with_anonymous_volumes)


def has_volume(label: str, name: str) -> bool:
    found = docker_api.volume(name)
    return bool(found and label in found.labels)


def create_volume(label: str, name: str, value: str, more_labels: dict[str, str] | None = None) -> bool:
    """Returns False if a volume with that name exists already."""
    if docker_api.volume(name):
        return False
    # The engine does not mind if another pibox was faster.
    docker_api.create_volume(name, {label: value, **(more_labels or {})})
    return True


def remove_volume(label: str, name: str) -> bool:
    if is_own := has_volume(label, name):
        docker_api.remove_volume(name)
    return is_own


def create_network(label: str, name: str, value: str) -> None:
    if not docker_api.network(name):
        docker_api.create_network(name, {label: value})


def remove_network(label: str, name: str) -> None:
    if (found := docker_api.network(name)) and found.name == name and label in found.labels:
        docker_api.remove_network(name)


def untag(tag: str, *, keep_layers: bool = True) -> bool:
    """Removes a tag, and the image if it has no other. Returns False if the image is not pibox's, or is in use."""
    with suppress(StepFailed):
        if (found := docker_api.image(tag)) and tag in found.tags and IMAGE in found.labels:
            docker_api.remove_image(tag, keep_layers=keep_layers)
            return True
    return False


@dataclass
class _Temporary(EngineOperation):
    name: str

    def needs_repeating(self) -> bool:
        """The engine may still create it, although the command that asked for it has been interrupted."""
        return True


class TemporaryContainer(_Temporary):
    kind = "helper"

    def settle(self) -> str:
        with suppress(StepFailed):  # the engine may be removing it already
            remove_container(HELPER, self.name, with_anonymous_volumes=True)
        return ""


class TemporaryTag(_Temporary):
    kind = "tag"

    def settle(self) -> str:
        untag(self.name)
        return ""


def remove_abandoned() -> None:
    """Removes the helper containers and the unfinished images of commands that were killed."""
    TemporaryContainer.settle_abandoned()
    TemporaryTag.settle_abandoned()


@contextmanager
def throwaway(purpose: str, wanted: ContainerSpec) -> Iterator[ContainerSpec]:
    """Names a container that must not outlive this block. Its anonymous volumes are removed with it."""
    named = replace(wanted, name=f"pibox-{purpose}-{os.urandom(6).hex()}", labels={HELPER: "1"})
    with TemporaryContainer(named.name).running():
        yield named


def run(purpose: str, wanted: ContainerSpec, *, stdin: Input = b"", timeout: float = 120, check: bool = True) -> Done:
    """Runs a container to its end, and removes it."""
    with throwaway(purpose, wanted) as named, spec.arguments(named) as words:
        options = ["--rm", "--log-driver=none", *(["--interactive"] if stdin else [])]
        return docker_cli.run("run", *options, *words, stdin=stdin, timeout=timeout, check=check)
