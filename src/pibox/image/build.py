"""Builds an image, and gives it its tag only once pi has loaded its packages."""

import logging
from typing import NamedTuple

from pibox.image import node, own_base, pushed
from pibox.image.base import make_usable
from pibox.image.builder import built, one_build_of
from pibox.image.recipe import Recipe
from pibox.image.tools import trusted_base
from pibox.project.approved import ApprovedProject
from pibox.project.config import schema
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import asking_for_logins, outdated
from pibox.system.engine import owned, spec
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.spec import ContainerSpec
from pibox.verify.probe import Subject, TurnPlan, probe_timeout
from pibox.verify.report import VerifyReport
from pibox.verify.runner import PROBE_HINT, TIME_LIMIT, verify

log = logging.getLogger(__name__)


class Image(NamedTuple):
    id: str
    tag: str
    verify_report: VerifyReport | None = None  # set if the image was built just now

    @property
    def built(self) -> bool:
        return self.verify_report is not None


def current_image(project: ApprovedProject) -> Image | None:
    """Returns the image for the current config and lock, if it has been built."""
    lock = current_lock(project)
    if not lock or outdated(project, lock, node.conda_platform(project.engine) if lock.tools else None):
        return None
    if project.config.image.from_:
        return _tagged(project.engine, tag) if (tag := pushed.tag_for(project, lock)) else None
    return _tagged(project.engine, Recipe(project, lock, base).tag) if (base := own_base.known(project, lock)) else None


def build(project: ApprovedProject, lock: Lock) -> Image:
    if not project.config.image.from_:
        return build_from(Recipe(project, lock, own_base.obtain(project, lock)), project)
    if (tag := pushed.tag_for(project, lock)) and (image := _tagged(project.engine, tag)):
        return image
    pushed.obtain(project, lock)
    return _probe_and_tag(project.config.image.from_, str(pushed.tag_for(project, lock)), project, lock)


def build_from(recipe: Recipe, ours: ApprovedProject) -> Image:
    """Builds the recipe unless its image exists. `ours` gives this machine's build network and log folder."""
    if image := _tagged(ours.engine, recipe.tag):
        return image
    with one_build_of(ours.engine.machine, recipe.tag):
        return _tagged(ours.engine, recipe.tag) or _build(recipe, ours)


def _build(recipe: Recipe, ours: ApprovedProject) -> Image:
    log.info("Building %s", recipe.tag)
    project, npmrc = recipe.project, read_npmrc(recipe.project.workspace)
    trusted = trusted_base(ours) if npmrc.secret and any(map(project.has_logins_for, recipe.lock.pins)) else None
    bases = {recipe.base, trusted or recipe.base}
    # For another platform the builder pulls the base, and the local copy must stay. So its Node cannot be asked.
    usable = [base.name == schema.DEFAULT_BASE if recipe.platform else make_usable(ours.engine, base) for base in bases]
    context = recipe.context(npmrc, probe_timeout(), has_node=all(usable), trusted=trusted)
    given = npmrc if trusted else Npmrc(npmrc.public, "")
    with asking_for_logins(project), built(ours, context, given, recipe.platform) as candidate:
        return _probe_and_tag(candidate, recipe.tag, project, recipe.lock)


def _probe_and_tag(candidate: str, tag: str, project: ApprovedProject, lock: Lock) -> Image:
    verify_report = probe(candidate, project, lock)
    verify_report.require("probe-failed", "The new image did not pass its checks, so it is not used.", PROBE_HINT)
    project.engine.api.tag(candidate, tag)
    image = _tagged(project.engine, tag)
    assert image
    return image._replace(verify_report=verify_report)


def retag(image: Image, project: ApprovedProject, lock: Lock) -> None:
    """Reuses an image for a config that differs only in expecting what the image's probe found."""
    if (tag := Recipe(project, lock, own_base.obtain(project, lock)).tag) != image.tag:
        project.engine.api.tag(image.id, tag)
        if image.built:
            owned.untag(project.engine, image.tag)


def _tagged(engine: Engine, tag: str) -> Image | None:
    found = engine.api.image(tag)
    return Image(found.id, tag) if found else None


def probe(image: str, project: ApprovedProject, lock: Lock | None) -> VerifyReport:
    """Checks an image on an empty home, with no network. The user's [[checks]] run later, in the real box."""
    log.info("Asking pi what it loads")
    extra = ["--rm", "--no-healthcheck", "--stop-timeout=0"]
    engine = project.engine
    wanted = ContainerSpec(image, ["sleep", str(TIME_LIMIT)], extra=extra).for_user(engine.ids)
    with owned.throwaway(engine, "probe", wanted) as container:
        spec.launch(engine, container)
        subject = Subject(engine.exec_as(engine.ids, container.name), *engine.ids)
        verify_report = verify(subject, project, lock, custom=False, turn=TurnPlan())
    verify_report.warn_of_turn()
    return verify_report
