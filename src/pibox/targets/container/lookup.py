"""Finds boxes on the engine."""

from pibox.core.errors import StepFailed
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, docker_cli, labels
from pibox.targets.container.box import Box, not_running


def find_container(name: str) -> Box | None:
    """Finds any container, also one that pibox did not create."""
    found = docker_api.container(name)
    return Box(*found) if found else None


def find_box(workspace: Workspace) -> Box | None:
    box = find_container(workspace.name)
    if box and labels.WORKSPACE not in box.labels:
        message = f"A container that pibox did not create has the name of this workspace's box, {box.name}."
        hint = f"pibox leaves it alone. To free the name, run: {docker_cli.program()} rename {box.name} NEW_NAME"
        raise StepFailed("name-taken", message, hint)
    return box


def existing_box(workspace: Workspace, *, running: bool = False) -> Box:
    box = find_box(workspace)
    if box is None or (running and not box.running):
        raise not_running(workspace, box)
    return box


def all_boxes() -> list[Box]:
    return [Box(*each) for each in docker_api.containers(label=labels.WORKSPACE)]


def boxes_on(folder: str) -> list[Box]:
    return [Box(*each) for each in docker_api.containers(label=f"{labels.WORKSPACE}={folder}")]


def box_names(workspace: Workspace) -> list[str]:
    """Returns the names of the workspace's named boxes."""
    boxes = (Box(*each) for each in docker_api.containers(label=f"{labels.PREFIX}.main={workspace.main_folder}"))
    return sorted(filter(None, (box.label("box") for box in boxes)))


def containers_on(volume: str) -> list[Box]:
    """Returns every container that mounts the volume, whoever created it and whether or not it runs."""
    return [Box(*each) for each in docker_api.containers(volume=volume)]
