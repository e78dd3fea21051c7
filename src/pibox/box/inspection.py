"""A box's status. It only looks."""

from pibox.box import covers, creation, ports
from pibox.box.spec import Spec
from pibox.box.state import Status, converge, find_box
from pibox.config.project import load_project
from pibox.image.build import current_image
from pibox.workspace import Workspace


def status(workspace: Workspace) -> Status:
    project = load_project(workspace)
    box, image = find_box(workspace), current_image(project)
    named = {"id": image.id, "tag": image.tag} if image else None
    if box is None:
        return Status(workspace, None, project.volume, False, named, {})
    covers.warn_of_fallen_masks(box)
    stale = image is None or not Spec(project, image).describes(box)
    found = Status.of(workspace, box, converge(box, "plan") if box.running else {}, stale=stale)
    if box.running and not stale:
        uncreated = (f"on_create has yet to run: {each}" for each in creation.pending(project, box.target).values())
        found = found.noting([*uncreated, *ports.obstacles(project, box)], [])
    return found if stale else found._replace(image=named)
