"""`build --push` and `--platform`: builds from pibox.toml alone, without the local and personal config."""

import logging
import re
from typing import NamedTuple

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.templates import render
from pibox.image import bootstrap, own_base
from pibox.image.build import BuiltImage, build_from
from pibox.image.builder import built
from pibox.image.recipe import Recipe
from pibox.project.approved import ApprovedProject
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.pair import LockPair
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, owned
from pibox_entry.urls import without_login

log = logging.getLogger(__name__)
TIME_LIMIT = 2 * 3600
REFERENCE = r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)+(:\w[\w.-]{0,127})?"


class Published(NamedTuple):
    image: BuiltImage
    reference: str | None
    digest: str | None


def require_valid(reference: str | None, platform: str | None) -> None:
    if reference and not re.fullmatch(REFERENCE, reference, re.ASCII):
        raise BadInput(
            "usage", f"--push {reference} is not a valid image name.", "For example: registry.example.com/team/box:7"
        )
    if platform and not re.fullmatch(r"linux/\w+(/\w+)?", platform):
        raise BadInput(
            "usage", "--platform takes one platform, such as linux/arm64.", "Push each platform under its own tag."
        )


def foreign_platform(team: ApprovedProject, platform: str | None) -> str | None:
    """Returns the platform, unless it is the engine's own."""
    own = f"linux/{team.engine.info.architecture}"
    foreign = platform if platform and not f"{platform}/".startswith(f"{own}/") else None
    if foreign and team.base == bootstrap.NAME and not team.config.image.dockerfile:
        raise BadInput("usage", f"{bootstrap.NAME} is made for {own} only.", "Use a base from a registry.")
    return foreign


def publish(team: ApprovedProject, ours: ApprovedProject, reference: str | None, platform: str | None) -> Published:
    """`ours` gives this machine's build network and log folder."""
    lock = LockPair(ours).shared
    assert lock
    recipe = Recipe(team, lock, own_base.obtain(team, lock, platform), platform)
    image = build_from(recipe, ours)
    return Published(image, reference, _push(image, recipe, ours, reference) if reference else None)


def _push(image: BuiltImage, recipe: Recipe, ours: ApprovedProject, reference: str) -> str:
    workspace = ours.workspace
    remote = without_login(_git(workspace, "config", "--get", "remote.origin.url"))
    labels = {
        "title": workspace.root.name,
        "description": f"pi {recipe.lock.pi.version} with: {', '.join(recipe.lock.packages) or 'no package'}",
        "version": image.tag.rpartition(":")[2],
        "revision": _git(workspace, "rev-parse", "--verify", "--quiet", "HEAD"),
        "source": remote if re.fullmatch(r"https://\S+", remote) else "",
        "base.name": "" if recipe.base.dockerfile else recipe.base.name,
        "base.digest": recipe.base.identity if recipe.base.pinned else "",
    }
    file = render("labels.Dockerfile.j2", image=image.tag, labels={key: text for key, text in labels.items() if text})
    previous = ours.engine.api.image(reference)
    with built(ours, {"Dockerfile": file}, Npmrc("", ""), recipe.platform) as labelled:
        ours.engine.api.tag(labelled, reference)
    log.info("Pushing %s", reference)
    if (done := ours.engine.run("push", "--quiet", reference, timeout=TIME_LIMIT, check=False)).status:
        if previous:
            ours.engine.api.tag(previous.id, reference)
        else:
            owned.untag(ours.engine, reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest")
        hint = "Check the name, and that you have run `docker login`."
        raise StepFailed("push", f"Could not push {reference}: {done.stderr_tail}", hint)
    return digest_in_registry(ours.engine, reference)


def digest_in_registry(engine: Engine, reference: str) -> str:
    """Returns the digest under which the engine has pushed or pulled this image, or nothing."""
    digests = pushed.digests if (pushed := engine.api.image(reference)) else []
    repository = re.sub(r":[^/]+$", "", reference).removeprefix("docker.io/")
    return next((str(each).partition("@")[2] for each in digests if f"{repository}@" in each), "")


def _git(workspace: Workspace, *arguments: str) -> str:
    command = ["env", "git", "-C", str(workspace.root), *arguments]
    return process.run(command, cwd="/", timeout=30, check=False).text
