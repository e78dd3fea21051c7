"""The only code that deletes anything from an engine.

An object is pibox's own if it has the exact name that pibox asked for, and pibox's label. Both are checked here and
not left to the engine: Podman joins `--filter` options with OR, and takes the start of a volume's name for the whole.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pibox import engine
from pibox.errors import StepFailed

TIME_LIMIT = 3600  # for a volume of millions of files


class Kind(NamedTuple):
    type: str  # as the engine's CLI names it
    label: str


BOX = Kind("container", "dev.pibox.workspace")
RELAY = Kind("container", "dev.pibox.relay")  # also the seal's gateway
HELPER = Kind("container", "dev.pibox.helper")
HOME_VOLUME = Kind("volume", "dev.pibox.workspace")
PRIVATE_VOLUME = Kind("volume", "dev.pibox.private")
RELAY_VOLUME = Kind("volume", "dev.pibox.relay")
RELAY_NETWORK = Kind("network", "dev.pibox.relay")
IMAGE = Kind("image", "dev.pibox.image")


def label_of(kind: Kind, details: dict[str, Any]) -> str | None:
    """Returns the value of the kind's label in the output of `docker inspect`."""
    holder = details["Config"] if kind.type in ("container", "image") else details
    labels: dict[str, str] = holder.get("Labels") or holder.get("labels") or {}
    return labels.get(kind.label)


def _names_of(kind: Kind, details: dict[str, Any]) -> list[str]:
    if kind.type == "image":
        return [tag.removeprefix("localhost/") for tag in details["RepoTags"] or []]  # Podman adds the prefix
    return [(details.get("Name") or details["name"]).lstrip("/")]


def find(kind: Kind, *names: str) -> dict[str, dict[str, Any]]:
    """Returns the details of each name that exists and is pibox's own."""
    found = (each for each in engine.inspect_all(kind.type, list(names)) if label_of(kind, each) is not None)
    return {name: each for each in found for name in _names_of(kind, each) if name in names}


def create(kind: Kind, name: str, label_value: str) -> bool:
    """Creates a volume or network with pibox's label. Returns False if that name exists already."""
    if engine.inspect(kind.type, name):
        return False
    done = engine.run(kind.type, "create", f"--label={kind.label}={label_value}", name)
    if done.returncode and not engine.inspect(kind.type, name):  # another pibox may have been faster
        raise engine.failure(f"{kind.type} create", done)
    return not done.returncode


def remove(kind: Kind, *names: str, options: tuple[str, ...] = ()) -> list[str]:
    """Removes those of the names that are pibox's own, and returns them. A container is killed if it runs."""
    found = find(kind, *names)
    # A container goes by its id, in case another one has taken the name since the check.
    targets = [each["Id"] for each in found.values()] if kind.type == "container" else list(found)
    if targets:
        force = ["--force"] if kind.type == "container" else []
        engine.docker(kind.type, "rm", *force, *options, *targets, timeout=TIME_LIMIT)
    return list(found)


def try_to_remove(kind: Kind, *names: str, options: tuple[str, ...] = ()) -> list[str]:
    """Like `remove`, for objects that may be in use, or that the engine may be removing already."""
    with suppress(StepFailed):
        return remove(kind, *names, options=options)
    return []


def untag(tag: str) -> None:
    """Removes a tag, and the image if it has no other. The builder's cached layers stay."""
    try_to_remove(IMAGE, tag, options=("--no-prune",))


class Throwaway(NamedTuple):
    name: str

    @property
    def options(self) -> list[str]:
        return [f"--name={self.name}", f"--label={HELPER.label}=1"]


@contextmanager
def throwaway_container(purpose: str) -> Iterator[Throwaway]:
    """Names a container that must not outlive this block. Its anonymous volumes are removed with it."""
    container = Throwaway(f"pibox-{purpose}-{os.urandom(6).hex()}")
    try:
        yield container
    finally:
        try_to_remove(HELPER, container.name, options=("--volumes",))
