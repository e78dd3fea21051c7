"""Builds the image for a cluster with the local engine, and pushes it."""

import logging
import re

from pibox.core.errors import StepFailed
from pibox.image import build as images
from pibox.image import own_base, publishing
from pibox.image.build import BuiltImage
from pibox.image.recipe import Recipe
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.system.engine import Engine, owned
from pibox.targets.pod.kubectl import Pod
from pibox.targets.pod.spec import PodImage

log = logging.getLogger(__name__)


def foreign_platform(project: ApprovedProject) -> str | None:
    """Returns the cluster's platform, unless it is the engine's own."""
    cluster = project.workspace.require_cluster()
    return None if project.config.image.from_ else publishing.foreign_platform(project, cluster.platform or None)


def build(project: ApprovedProject, lock: Lock) -> BuiltImage:
    if not (platform := foreign_platform(project)):
        return images.build(project, lock)
    return images.build_from(Recipe(project, lock, own_base.obtain(project, lock, platform), platform), project)


def _tagged(project: ApprovedProject, tag: str) -> str:
    return f"{project.workspace.require_cluster().image}:{tag.partition(':')[2]}"


def image_of(pod: Pod) -> PodImage:
    return PodImage(pod.image, pod.content["spec"].get("nodeSelector", {}).get("kubernetes.io/arch", ""))


def runs(pod: Pod, project: ApprovedProject, tag: str) -> bool:
    """Whether the pod has the build with this tag."""
    if reference := project.config.image.from_:
        return pod.image == with_digest(project.engine, reference)
    return pod.image.startswith(f"{_tagged(project, tag)}@")


def pushed(project: ApprovedProject, tag: str, running: Pod | None) -> PodImage:
    """Returns the build under a name that the cluster can pull. What a running pod has is not pushed again."""
    if project.config.image.from_:
        return PodImage(with_digest(project.engine, project.config.image.from_))
    if running and runs(running, project, tag):
        return image_of(running)
    reference = _tagged(project, tag)
    log.info("Pushing %s", reference)
    project.engine.api.tag(tag, reference)
    try:
        done = project.engine.run("push", reference, timeout=publishing.TIME_LIMIT, check=False)
        named = with_digest(project.engine, reference)
    finally:
        owned.untag(project.engine, reference)  # or `prune` could never free the image
    if done.status or "@" not in named:
        hint = "Check the image's name in [clusters], and that you have run `docker login`."
        raise StepFailed("push", f"Could not push {reference}: {done.stderr_tail}", hint)
    return PodImage(named, (foreign_platform(project) or f"linux/{project.engine.info.architecture}").split("/")[1])


def with_digest(engine: Engine, reference: str) -> str:
    """Adds the digest under which the engine has pushed or pulled the image, if it has."""
    digest = "" if re.search(r"@\w+:", reference) else publishing.digest_in_registry(engine, reference)
    return f"{reference}@{digest}" if digest else reference
