"""Removes the images that pibox built and no container uses."""

import re
from contextlib import suppress

from pibox import engine, owned
from pibox.config.project import load_project
from pibox.errors import BadInput
from pibox.image.base import known_base
from pibox.image.build import current_image
from pibox.image.builder import is_abandoned
from pibox.image.tools import CONTEXTS, tools_tag
from pibox.lock.pair import Pair
from pibox.workspace import Workspace

# An image that someone builds on one of ours has our label too, so the tag must be ours as well.
OURS = r"pibox:(tools-|gateway-)?[0-9a-f]{16}"


def prune(workspace: Workspace, *, dry_run: bool) -> list[str]:
    """Gives the tags. The image that this workspace would start on now stays."""
    listed = engine.docker(
        "images", "--no-trunc", f"--filter=label={owned.IMAGE.label}", "--format={{.Repository}}:{{.Tag}} {{.ID}}"
    )
    images = dict(line.removeprefix("localhost/").replace(" sha256:", " ").split() for line in listed.splitlines())
    containers = engine.docker("ps", "--all", "--quiet").split()
    used = {each["Image"].removeprefix("sha256:") for each in engine.inspect_all("container", containers)}
    used |= {image for tag, image in images.items() if not _is_ours(tag) and "<none>" not in tag}
    kept = _current(workspace)
    unused = [tag for tag, image in images.items() if _is_ours(tag) and image not in used and tag not in kept]
    return [tag for tag in unused if dry_run or owned.try_to_remove(owned.IMAGE, tag)]


def _is_ours(tag: str) -> bool:
    return bool(re.fullmatch(OURS, tag)) or is_abandoned(tag)


def _current(workspace: Workspace) -> list[str]:
    with suppress(BadInput):
        project = load_project(workspace)
        if (image := current_image(project)) and (base := known_base(project.base, Pair(project).base)):
            return [image.tag, *(tools_tag(project, base, kind) for kind in CONTEXTS)]
    return []
