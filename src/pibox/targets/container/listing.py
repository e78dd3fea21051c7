"""Lists everything on an engine that is pibox's own."""

from collections.abc import Iterator
from typing import NamedTuple

from pibox.system.engine import labels
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.objects import Volume
from pibox.system.machine import Machine
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import all_boxes

CONTAINER_KINDS = {
    labels.SERVICE: "service",
    labels.SNAPSHOTS: "keeper of checkpoints",
    labels.GUARD: "guard",
    labels.RELAY: "relay container",
    labels.HELPER: "helper container",
}
VOLUME_KINDS = {
    labels.SERVICE_DATA: "service data",
    labels.PRIVATE: "private folder",
    labels.RELAY: "relay volume",
    labels.SNAPSHOTS: "snapshots",
    labels.RUN: "volume of a run",
    labels.SPENDING: "count of spending",
    labels.LOGINS: "logins",
}


class Listed(NamedTuple):
    name: str | None  # of the container
    box: str | None  # as --box names it
    state: str
    workspace: str
    workspace_exists: bool
    volume: str
    size: int | None  # of the volume, in bytes


class Other(NamedTuple):
    kind: str
    name: str
    size: int | None  # of a volume, in bytes


def everything(engine: Engine) -> tuple[list[Listed], list[Other]]:
    volumes = [each for each in engine.api.volumes() if any(name.startswith(labels.PREFIX) for name in each.labels)]
    containers = all_boxes(engine)
    sizes = engine.api.volume_sizes() if containers or volumes else {}
    return _boxes(engine.machine, containers, volumes, sizes), list(_others(engine, volumes, sizes))


def _others(engine: Engine, volumes: list[Volume], sizes: dict[str, int]) -> Iterator[Other]:
    for label, kind in CONTAINER_KINDS.items():
        yield from (Other(kind, each.name, None) for each in engine.api.containers(label=label))
    for label, kind in VOLUME_KINDS.items():
        yield from (Other(kind, each.name, sizes.get(each.name)) for each in volumes if label in each.labels)
    yield from (
        Other("relay network", each.name, None) for each in engine.api.networks() if labels.RELAY in each.labels
    )
    tags = (tag for image in engine.api.images(labels.IMAGE) for tag in image.tags)
    yield from (Other("image", tag, None) for tag in sorted(tags) if tag.startswith("pibox:"))


def _boxes(there: Machine, containers: list[Box], volumes: list[Volume], sizes: dict[str, int]) -> list[Listed]:
    """Returns each box, and each home volume that has no box."""
    homes = [each for each in volumes if labels.WORKSPACE in each.labels]

    def listed(name: str | None, box: str | None, state: str, workspace: str, volume: str) -> Listed:
        exists = not there.is_gone(workspace)
        return Listed(name, box, state, workspace, exists, volume, sizes.get(volume))

    found = [
        listed(box.name, box.label("box") or None, box.state, box.label("workspace"), box.label("volume"))
        for box in containers
    ]
    unused = [home for home in homes if home.name not in {each.volume for each in found}]
    found += [listed(None, None, "absent", home.labels[labels.WORKSPACE], home.name) for home in unused]
    return sorted(found, key=lambda each: (each.workspace, each.box or ""))
