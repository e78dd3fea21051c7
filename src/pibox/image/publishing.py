"""`build --push` and `--platform`: builds from pibox.toml alone, without the local and personal config."""

import logging
import re
from typing import NamedTuple

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.templates import render
from pibox.image import bootstrap
from pibox.image.base import obtain_base
from pibox.image.build import Image, build_from
from pibox.image.builder import built
from pibox.image.recipe import Recipe
from pibox.image.resolver import pin
from pibox.project import trust
from pibox.project.config.project import Project
from pibox.project.lock.file import read_lock
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.pinning import LockOptions, lock_file_mutex, workspace_mutex
from pibox.project.trust.grants import host_paths
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, docker_cli, owned
from pibox.system.engine.info import engine_info

log = logging.getLogger(__name__)
TIME_LIMIT = 2 * 3600
REFERENCE = r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)+(:\w[\w.-]{0,127})?"


class Published(NamedTuple):
    image: Image
    reference: str | None
    digest: str | None


def publish(
    workspace: Workspace, ask: trust.Ask, reference: str | None, platform: str | None, *, locked: bool
) -> Published:
    if reference and not re.fullmatch(REFERENCE, reference, re.ASCII):
        raise BadInput(
            "usage", f"--push {reference} is not a valid image name.", "For example: registry.example.com/team/box:7"
        )
    if platform and not re.fullmatch(r"linux/\w+(/\w+)?", platform):
        raise BadInput(
            "usage", "--platform takes one platform, such as linux/arm64.", "Push each platform under its own tag."
        )
    with workspace_mutex(workspace):
        ours = trust.approved_project(workspace, ask).building
        team = _team_of(ours)
        own = f"linux/{engine_info().architecture}"
        foreign = platform if platform and not f"{platform}/".startswith(f"{own}/") else None
        if foreign and team.base == bootstrap.NAME:
            raise BadInput("usage", f"{bootstrap.NAME} is made for {own} only.", "Use a base from a registry.")
        with lock_file_mutex(ours, moving=True):
            pin(ours, LockOptions(locked, whole=True)).save()
        lock = read_lock(workspace.lock_file)
        assert lock
        recipe = Recipe(team, lock, obtain_base(team.base, lock.base), foreign)
        image = build_from(recipe, ours)
        return Published(image, reference, _push(image, recipe, ours, reference) if reference else None)


def _team_of(ours: Project) -> Project:
    """Returns the project without the user's own layers. It refuses a path that only an override kept from approval."""
    if not ours.workspace.config_file:
        raise BadInput("config-missing", "There is no pibox.toml to build from.", "Run: pibox init")
    team, approved = ours.team.building, host_paths(ours)
    for key, paths in host_paths(team).items():
        is_unseen = key.startswith(("files.", "packages.", "image.")) and approved.get(key) != paths
        if is_unseen and any(not ours.workspace.holds(path) or ours.hidden_in(path) for path in paths):
            message = (
                f"{key} in pibox.toml names a path that is hidden or outside the workspace. You have not approved "
                "it, because your local config overrides it."
            )
            raise BadInput("not-approved", message, "Remove the override, so that you can approve what will be pushed.")
    return team


def _push(image: Image, recipe: Recipe, ours: Project, reference: str) -> str:
    workspace = ours.workspace
    remote = re.sub(r"//[^/]*@", "//", _git(workspace, "config", "--get", "remote.origin.url"))
    labels = {
        "title": workspace.root.name,
        "description": f"pi {recipe.lock.pi.version} with: {', '.join(recipe.lock.packages) or 'no package'}",
        "version": image.tag.rpartition(":")[2],
        "revision": _git(workspace, "rev-parse", "--verify", "--quiet", "HEAD"),
        "source": remote if re.fullmatch(r"https://\S+", remote) else "",
        "base.name": recipe.base.name,
        "base.digest": recipe.base.identity if recipe.base.pinned else "",
    }
    file = render("labels.Dockerfile.j2", image=image.tag, labels={key: text for key, text in labels.items() if text})
    previous = docker_api.image(reference)
    with built(ours, {"Dockerfile": file}, Npmrc("", ""), recipe.platform) as labelled:
        docker_api.tag(labelled, reference)
    log.info("Pushing %s", reference)
    if (done := docker_cli.run("push", "--quiet", reference, timeout=TIME_LIMIT, check=False)).status:
        if previous:
            docker_api.tag(previous.id, reference)
        else:
            owned.untag(reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest")
        hint = "Check the name, and that you have run `docker login`."
        raise StepFailed("push", f"Could not push {reference}: {done.stderr_tail}", hint)
    digests = pushed.digests if (pushed := docker_api.image(reference)) else []
    repository = re.sub(r":[^/]+$", "", reference).removeprefix("docker.io/")
    return next((str(each).partition("@")[2] for each in digests if f"{repository}@" in each), "")


def _git(workspace: Workspace, *arguments: str) -> str:
    command = ["env", "git", "-C", str(workspace.root), *arguments]
    return process.run(command, cwd="/", timeout=30, check=False).text
