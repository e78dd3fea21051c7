"""Chooses what the box's image is built on: the project's own Dockerfile, or else image.base."""

import json
import logging

from pibox.core import inputs
from pibox.image.base import Base, known_base, obtain_base
from pibox.image.builder import built_from_archive, one_build_of
from pibox.image.recipe import context_digest
from pibox.project.approved import ApprovedProject
from pibox.project.dockerfile import NAME_IN_ARCHIVE, own_dockerfile
from pibox.project.lock.file import Lock
from pibox.system.engine import Engine, image_id_on, labels

log = logging.getLogger(__name__)


def known(project: ApprovedProject, lock: Lock) -> Base | None:
    """Returns the base if that takes no pull and no build."""
    if not project.config.image.dockerfile:
        return known_base(project.engine, project.base, lock.base)
    return _built(project, tag_of(project))


def obtain(project: ApprovedProject, lock: Lock, platform: str | None = None) -> Base:
    if not project.config.image.dockerfile:
        found = obtain_base(project.engine, project.base, lock.base)
        if not found.pinned:  # so the user may build it again at any time
            _note_id(found.name, found.identity)
        return found
    tag = tag_of(project, platform)
    if not (base := _built(project, tag)):
        with one_build_of(project.machine, tag):
            base = _built(project, tag) or build(project, platform)
    return base


def build(project: ApprovedProject, platform: str | None = None) -> Base:
    image, tag = project.config.image, tag_of(project, platform)
    log.info("Building %s", image.dockerfile)
    options = [f"--file={NAME_IN_ARCHIVE}", f"--label={labels.IMAGE}=1"]
    parents = {name: found for name in own_dockerfile(project).images if (found := _present_id(project.engine, name))}
    options.append(f"--label={labels.PARENTS}={json.dumps(parents)}")
    options += [f"--{name}={value}" for name, value in (("target", image.target), ("platform", platform)) if value]
    with own_dockerfile(project).archive() as archive, built_from_archive(project, archive, options) as candidate:
        project.engine.api.tag(candidate, tag)
    made = project.engine.api.image(tag)
    assert made
    return Base(tag, made.id, pinned=False, dockerfile=image.dockerfile)


def tag_of(project: ApprovedProject, platform: str | None = None) -> str:
    """The workspace is part of it, because `COPY . .` is not."""
    return f"pibox:base-{context_digest({}, own_dockerfile(project).digest, str(project.workspace.root), platform)}"


def _built(project: ApprovedProject, tag: str) -> Base | None:
    """Returns None also if an image that the Dockerfile starts from has been built or pulled again since."""
    if not (image := project.engine.api.image(tag)):
        return None
    parents = json.loads(image.labels.get(labels.PARENTS, "{}"))
    if any(_present_id(project.engine, name) not in (None, used) for name, used in parents.items()):
        return None
    return Base(tag, image.id, pinned=False, dockerfile=project.config.image.dockerfile)


def _present_id(engine: Engine, name: str) -> str | None:
    image = engine.api.image(name)
    return _note_id(name, image.id if image else None)


def _note_id(name: str, image_id: str | None) -> str | None:
    """Makes the image an input of `up`."""
    return inputs.record_on(image_id_on, name, result=image_id)
