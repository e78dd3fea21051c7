"""Builds an image, and gives it its tag only once pi has loaded its packages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pibox.core.errors import StepFailed
from pibox.image import node, own_base
from pibox.image.base import make_usable
from pibox.image.builder import built, one_build_of
from pibox.image.recipe import Recipe, context_digest
from pibox.image.tools import trusted_base
from pibox.project.approved import ApprovedProject
from pibox.project.config import schema
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import asking_for_logins, outdated
from pibox.project.manifest import manifest
from pibox.system.engine import Engine, owned, spec
from pibox.system.engine.spec import ContainerSpec
from pibox.verify.probe import Subject, TurnPlan, probe_timeout
from pibox.verify.runner import PROBE_HINT, TIME_LIMIT, VerifyReport, verify
from pibox_entry import protocol
from pibox_entry.manifest import IMAGE_MANIFEST, Manifest, parse_manifest
from pibox_entry.protocol import EntryError

log = logging.getLogger(__name__)


class BuiltImage(NamedTuple):
    id: str
    tag: str
    verify_report: VerifyReport | None = None  # set if the image was built just now

    @property
    def built(self) -> bool:
        return self.verify_report is not None


def current_image(project: ApprovedProject) -> BuiltImage | None:
    """Returns the image for the current config and lock, if it has been built."""
    return _tagged(project.engine, tag) if (tag := current_tag(project)) else None


def current_tag(project: ApprovedProject) -> str | None:
    lock = current_lock(project)
    if not lock or outdated(project, lock, node.conda_platform(project.engine) if lock.tools else None):
        return None
    if project.config.image.from_:
        return _pushed_tag(project, lock)
    return recipe.tag if (recipe := known_recipe(project, lock)) else None


def known_recipe(project: ApprovedProject, lock: Lock | None) -> Recipe | None:
    """Returns None for a pushed image, or if the base has yet to be pulled or built."""
    base = own_base.known(project, lock) if lock and not project.config.image.from_ else None
    return Recipe(project, lock, base) if lock and base else None


def build(project: ApprovedProject, lock: Lock) -> BuiltImage:
    if not project.config.image.from_:
        return build_from(Recipe(project, lock, own_base.obtain(project, lock)), project)
    if (tag := _pushed_tag(project, lock)) and (image := _tagged(project.engine, tag)):
        return image
    _obtain_pushed(project, lock)
    return _probe_and_tag(project.config.image.from_, str(_pushed_tag(project, lock)), project, lock)


def build_from(recipe: Recipe, ours: ApprovedProject) -> BuiltImage:
    """Builds the recipe unless its image exists. `ours` gives this machine's build network and log folder."""
    if image := _tagged(ours.engine, recipe.tag):
        return image
    with one_build_of(ours.engine.machine, recipe.tag):
        return _tagged(ours.engine, recipe.tag) or _build(recipe, ours)


def _build(recipe: Recipe, ours: ApprovedProject) -> BuiltImage:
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


def _probe_and_tag(candidate: str, tag: str, project: ApprovedProject, lock: Lock) -> BuiltImage:
    verify_report = probe(candidate, project, lock)
    verify_report.require("probe-failed", "The new image did not pass its checks, so it is not used.", PROBE_HINT)
    project.engine.api.tag(candidate, tag)
    image = _tagged(project.engine, tag)
    assert image
    return image._replace(verify_report=verify_report)


def retag(image: BuiltImage, project: ApprovedProject, lock: Lock) -> None:
    """Reuses an image for a config that differs only in expecting what the image's probe found."""
    if (tag := Recipe(project, lock, own_base.obtain(project, lock)).tag) != image.tag:
        project.engine.api.tag(image.id, tag)
        if image.built:
            owned.untag(project.engine, image.tag)


def _tagged(engine: Engine, tag: str) -> BuiltImage | None:
    found = engine.api.image(tag)
    return BuiltImage(found.id, tag) if found else None


@contextmanager
def on_an_empty_home(image: str, project: ApprovedProject) -> Iterator[Subject]:
    """Runs an image in a container that has no network, and is then deleted."""
    extra = ["--rm", "--no-healthcheck", "--stop-timeout=0"]
    engine = project.engine
    wanted = ContainerSpec(image, ["sleep", str(TIME_LIMIT)], extra=extra).for_user(engine.ids)
    with owned.throwaway(engine, "probe", wanted) as container:
        spec.launch(engine, container)
        yield Subject(engine.exec_as(engine.ids, container.name), *engine.ids)


def probe(image: str, project: ApprovedProject, lock: Lock | None) -> VerifyReport:
    """The user's [[checks]] run later, in the real box."""
    log.info("Asking pi what it loads")
    with on_an_empty_home(image, project) as subject:
        verify_report = verify(subject, project, lock, custom=False, turn=TurnPlan())
    verify_report.warn_of_turn()
    return verify_report


def _pushed_tag(project: ApprovedProject, lock: Lock) -> str | None:
    """Returns the tag that the image gets once it has been checked, or None if it has not been pulled."""
    found = project.engine.api.image(project.config.image.from_)
    expected = project.config.expectations
    tools = [pin.fingerprint for pin in lock.tools.values()]
    if not found:
        return None
    return (
        f"pibox:{context_digest({}, found.id, manifest(project, lock)[0].to_json(), expected, protocol.NUMBER, *tools)}"
    )


def _obtain_pushed(project: ApprovedProject, lock: Lock) -> None:
    """Pulls the image if it is missing. A tag can move, so it also pulls if the local copy does not match."""
    reference = project.config.image.from_
    if not project.engine.api.image(reference) or _differences(project, lock):
        if reason := project.engine.pull(reference):
            hint = "Check image.from, and `docker login`."
            raise StepFailed("image-unreachable", f"{reference} cannot be pulled: {reason}", hint)
        if differences := _differences(project, lock):
            hint = f'Push a new image with `pibox build --push {reference}`, or set image.from = "" to build your own.'
            raise StepFailed(
                "image-differs", "\n  ".join([f"{reference} does not match pibox.lock.", *differences]), hint
            )
    wanted, has = manifest(project, lock)[0], _manifest_of(project.engine, project.config.image.from_)
    if (wanted.settings, wanted.files) != (has.settings, has.files):
        log.warning("%s was built with different [settings] or [files], so the image's own defaults apply.", reference)


def _manifest_of(engine: Engine, reference: str) -> Manifest:
    done = owned.one_off(engine, "manifest", ContainerSpec(reference, [IMAGE_MANIFEST], entrypoint="cat")).run(
        check=False
    )
    try:
        return parse_manifest(done.stdout.decode())
    except (ValueError, KeyError, TypeError, EntryError):
        cause = done.stderr_tail if done.status else "its manifest is from a newer pibox, or is damaged"
        raise StepFailed(
            "image-differs", f"{reference} is not an image that this version of pibox can run: {cause}"
        ) from None


def _differences(project: ApprovedProject, lock: Lock) -> list[str]:
    wanted, has = manifest(project, lock)[0], _manifest_of(project.engine, project.config.image.from_)
    ours, theirs = ({each.name: each for each in side.packages} for side in (wanted, has))
    lines = [f"It has pi {has.pi}, and the lock has {wanted.pi}."] if has.pi != wanted.pi else []
    lines += [f"It lacks {name}." for name in ours if name not in theirs]
    lines += [f"It has {name}, which is not in the config." for name in theirs if name not in ours]
    if (image := project.engine.api.image(project.config.image.from_)) and not image.speaks_our_protocol:
        lines.append("Another version of pibox has built it.")
    return lines + [
        f"Its {name} has another {'version or content' if each.pin != theirs[name].pin else 'configuration'}."
        for name, each in ours.items()
        if name in theirs and each != theirs[name]
    ]
