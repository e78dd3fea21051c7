"""Removes the images that pibox built and no container uses."""

import re
from contextlib import suppress

from pibox.core.errors import BadInput
from pibox.image import own_base
from pibox.image.base import known_base
from pibox.image.build import current_image
from pibox.image.builder import is_abandoned
from pibox.image.tools import CONTEXTS, tools_tag, trusted_bases
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import LockPair
from pibox.system.engine import labels, owned
from pibox.system.engine.docker_cli import Engine

# An image that someone builds on one of ours has our label too, so the tag must be ours as well.
OURS = r"pibox:(tools-|gateway-|meter-|base-)?[0-9a-f]{16}"


def prune(engine: Engine, project: ApprovedProject | None, *, dry_run: bool) -> list[str]:
    """Returns the tags that were removed. The image for this project is kept."""
    images, in_use, kept = engine.api.images(labels.IMAGE), engine.api.images_in_use(), _current(engine, project)
    unused = (image for image in images if image.id not in in_use and all(map(_is_ours, image.tags)))
    tags = [tag for image in unused for tag in image.tags if tag not in kept]
    return [tag for tag in tags if dry_run or owned.untag(engine, tag, keep_layers=False)]


def _is_ours(tag: str) -> bool:
    return bool(re.fullmatch(OURS, tag)) or is_abandoned(tag)


def _current(engine: Engine, project: ApprovedProject | None) -> list[str]:
    with suppress(BadInput):
        if project and (image := current_image(project)):
            own = [own_base.tag_of(project)] if project.config.image.dockerfile else []
            known = (
                known_base(engine, name, LockPair(project).base) for name in {project.base, *trusted_bases(project)}
            )
            return [
                image.tag,
                *own,
                *(tools_tag(project, base, kind) for base in filter(None, known) for kind in CONTEXTS),
            ]
    return []
