"""The only code that deletes anything from an engine.

An object is pibox's own if it has the exact name that pibox asked for, and pibox's label. Both are checked here and
not left to the engine: Podman joins filters with OR, and takes the start of a volume's name for the whole.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pibox.core.errors import StepFailed
from pibox.system.engine import docker_api
from pibox.system.engine.labels import HELPER, IMAGE
from pibox.system.engine.objects import Container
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


def create_volume(label: str, name: str, value: str) -> bool:
    """Returns False if a volume with that name exists already."""
    if docker_api.volume(name):
        return False
    docker_api.create_volume(name, {label: value})  # the engine does not mind if another pibox was faster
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


@contextmanager
def throwaway(purpose: str, spec: ContainerSpec) -> Iterator[ContainerSpec]:
    """Names a container that must not outlive this block. Its anonymous volumes are removed with it."""
    named = replace(spec, name=f"pibox-{purpose}-{os.urandom(6).hex()}", labels={HELPER: "1"})
    try:
        yield named
    finally:
        with suppress(StepFailed):  # the engine may be removing it already
            remove_container(HELPER, named.name, with_anonymous_volumes=True)
