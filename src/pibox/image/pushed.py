"""image.from: pulls a prebuilt image, and checks it against the config and the lock."""

import logging

from pibox.core.errors import StepFailed
from pibox.image.recipe import digest_of
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.project.manifest import manifest
from pibox.system.engine import owned
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.spec import ContainerSpec
from pibox_entry import protocol
from pibox_entry.manifest import IMAGE_MANIFEST, Manifest, parse_manifest
from pibox_entry.protocol import EntryError

log = logging.getLogger(__name__)


def tag_for(project: ApprovedProject, lock: Lock) -> str | None:
    """Returns the tag that the image gets once it has been checked, or None if it has not been pulled."""
    found = project.engine.api.image(project.config.image.from_)
    expected = project.config.expectations
    tools = [pin.fingerprint for pin in lock.tools.values()]
    if not found:
        return None
    return f"pibox:{digest_of({}, found.id, manifest(project, lock)[0].to_json(), expected, protocol.NUMBER, *tools)}"


def obtain(project: ApprovedProject, lock: Lock) -> None:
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
