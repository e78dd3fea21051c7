"""Chooses what the box's image is built on: the project's own Dockerfile, or else image.base."""

import logging

from pibox.image.base import Base, known_base, obtain_base
from pibox.image.builder import built_from_archive, one_build_of
from pibox.image.recipe import digest_of
from pibox.project.approved import ApprovedProject
from pibox.project.dockerfile import NAME_IN_ARCHIVE, own_dockerfile
from pibox.project.lock.file import Lock
from pibox.system.engine import docker_api, labels

log = logging.getLogger(__name__)


def known(project: ApprovedProject, lock: Lock) -> Base | None:
    """Returns the base if that takes no pull and no build."""
    if not project.config.image.dockerfile:
        return known_base(project.base, lock.base)
    return _built(project, tag_of(project))


def obtain(project: ApprovedProject, lock: Lock, platform: str | None = None) -> Base:
    if not project.config.image.dockerfile:
        return obtain_base(project.base, lock.base)
    tag = tag_of(project, platform)
    if not (base := _built(project, tag)):
        with one_build_of(tag):
            base = _built(project, tag) or build(project, platform)
    return base


def build(project: ApprovedProject, platform: str | None = None) -> Base:
    image, tag = project.config.image, tag_of(project, platform)
    log.info("Building %s", image.dockerfile)
    options = [f"--file={NAME_IN_ARCHIVE}", f"--label={labels.IMAGE}=1"]
    options += [f"--{name}={value}" for name, value in (("target", image.target), ("platform", platform)) if value]
    with own_dockerfile(project).archive() as archive, built_from_archive(project, archive, options) as candidate:
        docker_api.tag(candidate, tag)
    base = _built(project, tag)
    assert base
    return base


def tag_of(project: ApprovedProject, platform: str | None = None) -> str:
    """The workspace is part of it, because `COPY . .` is not."""
    return f"pibox:base-{digest_of({}, own_dockerfile(project).digest, str(project.workspace.root), platform)}"


def _built(project: ApprovedProject, tag: str) -> Base | None:
    image = docker_api.image(tag)
    return image and Base(tag, image.id, pinned=False, dockerfile=project.config.image.dockerfile)
