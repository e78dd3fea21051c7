"""Lists every box on an engine, and every home volume that has no box."""

from typing import NamedTuple

from pibox.system import machine
from pibox.system.engine import docker_api, labels
from pibox.targets.container.lookup import all_boxes


class Listed(NamedTuple):
    name: str | None  # of the container
    box: str | None  # as --box names it
    state: str
    workspace: str
    workspace_exists: bool
    volume: str
    size: int | None  # of the volume, in bytes


def boxes() -> list[Listed]:
    containers, homes = all_boxes(), [each for each in docker_api.volumes() if labels.WORKSPACE in each.labels]
    sizes = docker_api.volume_sizes() if containers or homes else {}

    def listed(name: str | None, box: str | None, state: str, workspace: str, volume: str) -> Listed:
        exists = machine.current().real_path(workspace) is not None
        return Listed(name, box, state, workspace, exists, volume, sizes.get(volume))

    found = [
        listed(box.name, box.label("box") or None, box.state, box.label("workspace"), box.label("volume"))
        for box in containers
    ]
    unused = [home for home in homes if home.name not in {each.volume for each in found}]
    found += [listed(None, None, "absent", home.labels[labels.WORKSPACE], home.name) for home in unused]
    return sorted(found, key=lambda each: (each.workspace, each.box or ""))
