"""Everything about a project that needs approval, including its files and the sources that may use logins.

Nothing in a git or npm source says whether it is private. So a package that is not approved for the user's logins is
fetched as a stranger would fetch it. Only if that fails does it need approval.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import sha256
from json import dumps
from pathlib import Path, PurePosixPath

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.paths import data_folder, user_path
from pibox.project import last_use
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Folder, Git, identity, parse_mount
from pibox.project.config.project import Project
from pibox.project.config.schema import DEFAULT_BASE, Package
from pibox.project.dockerfile import own_dockerfile
from pibox.project.last_use import confine
from pibox.project.lock.file import Pin
from pibox.project.lock.npmrc import read_npmrc
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import folder_digest, locked_packages
from pibox.project.manifest import manifest
from pibox.project.trust import approvals
from pibox.project.trust.approvals import (
    DOCKERFILE,
    ON_THIS_HOST,
    Approvals,
    Grants,
    access_grants,
    image_grants,
    native_grants,
    package_grants,
    pin_grants,
)
from pibox.project.trust.approved_config import whole, without
from pibox.project.workspace import Workspace

WITH_LOGINS = " (fetched with your logins)"
HELPER_BASE = "the base of pibox's own helpers, which can do more than the box"
DOCKER_HUB = "docker.io"


def of_packages(project: ApprovedProject, names: Collection[str]) -> Grants:
    packages = {name: package for name, package in locked_packages(project).items() if name in names}
    pins = LockPair(project).pins if packages else {}
    return {key: value for name in packages for key, value in _of_one(project, name, packages[name], pins).items()}


def _of_one(project: ApprovedProject, name: str, package: Package, pins: dict[str, Pin]) -> Grants:
    """Returns what decides which files are fetched for a package. That includes its pin, and a folder's content."""
    described = [package.source, *filter(None, [package.path])]
    if isinstance(origin := package.origin, Folder):
        described.append(folder_digest(project, name, origin))
    source = {f"packages.{name}{WITH_LOGINS}": ", ".join(described)} if name != "pi" else {}
    return source | (pin_grants({name: pins[name]}, None, {}, {}) if name in pins else {})


def approved_names(project: ApprovedProject, approved: Grants) -> frozenset[str]:
    """Returns the packages that get the logins."""
    names = set()
    with suppress(BadInput):  # locking says what is wrong
        pins = LockPair(project).pins
        for name, package in locked_packages(project).items():
            is_listed = name == "pi" or f"packages.{name}{WITH_LOGINS}" in approved
            if _is_personal(project, name, package) or (
                is_listed and _of_one(project, name, package, pins).items() <= approved.items()
            ):
                names.add(name)
    return frozenset(names)


def _is_personal(project: Project, name: str, package: Package) -> bool:
    """The agent can write neither the personal config nor the lock that goes with it."""
    layers = [layer.name for layer in project.layers if name in layer.content.get("packages", ())]
    is_agents = isinstance(origin := package.origin, Folder) and project.workspace.holds(project.host_path(origin.path))
    return layers == ["personal"] and not is_agents


def added(before: Project, after: Project) -> list[str]:
    old = {name: (package.source, package.path) for name, package in locked_packages(before).items()}
    return [name for name, package in locked_packages(after).items() if old.get(name) != (package.source, package.path)]


def logins_needed(project: Project) -> list[str]:
    """Returns the packages that could not be fetched without a login."""
    sources = last_use.read(project.workspace).needs_logins
    return [name for name, package in locked_packages(project).items() if identity(package.origin) in sources]


def could_use_one(project: Project) -> list[str]:
    """Returns the packages for which the user may have a login."""
    packages = locked_packages(project).items()
    has_token = bool(read_npmrc(project.workspace).secret)
    return [
        name for name, each in packages if has_token or (isinstance(each.origin, Git) and not each.origin.local_path)
    ]


def of_images(project: ApprovedProject) -> Grants:
    """Returns the images that the engine would pull with a login. It uses one whenever it has one."""
    if not (registries := set(_registries_with_a_login())):
        return {}
    image = project.config.image
    named = {f"services.{name}.image": [each.image] for name, each in project.config.services.items() if each.image}
    named["image.from"] = [image.from_] if image.from_ else []
    named["image.base"] = [project.base] if project.base not in (project.users_base, DEFAULT_BASE) else []
    named["image.dockerfile"] = own_dockerfile(project).images if image.dockerfile else []
    found = {key: [name for name in names if _registry_of(name) in registries] for key, names in named.items()}
    return {f"{key} (pulled with your login)": ", ".join(names) for key, names in found.items() if names}


def _registry_of(image: str) -> str | None:
    """Returns None for one of Docker's official images, which are all public."""
    first, has_path, path = image.partition("/")
    if not has_path or not ({".", ":"} & {*first} or first == "localhost"):
        first, path = DOCKER_HUB, image
    registry = _plain(first)
    return None if registry == DOCKER_HUB and ("/" not in path or path.startswith("library/")) else registry


def _plain(address: str) -> str:
    host = address.lower().removeprefix("https://").removeprefix("http://").partition("/")[0]
    return DOCKER_HUB if host.endswith(f".{DOCKER_HUB}") else host


def _registries_with_a_login() -> Iterator[str]:
    files = [f"{inputs.variable('DOCKER_CONFIG') or '~/.docker'}/config.json", inputs.variable("REGISTRY_AUTH_FILE")]
    files.append(f"{inputs.variable('XDG_CONFIG_HOME') or '~/.config'}/containers/auth.json")
    files.append(f"{inputs.variable('XDG_RUNTIME_DIR') or f'/run/user/{os.getuid()}'}/containers/auth.json")
    for file in map(user_path, filter(None, files)):
        yield from map(_plain, _listed_in(file))


def _listed_in(file: Path) -> list[str]:
    with suppress(OSError, ValueError, AttributeError, TypeError):
        content = json.loads(inputs.watch(file).read_bytes())
        return [*content.get("auths", ()), *content.get("credHelpers", ())]
    return []


def wanted(project: Project, readable: Grants, *, native: bool) -> Approvals:
    """Returns what has to be approved. A file outside the workspace is opened only if `readable` has its path."""
    found = {"grants": access_grants(project) | _nesting(project) | _pushed_files(project)}
    if project.own_image == last_use.read(project.workspace).helper_base:
        found[approvals.LOGINS] = {HELPER_BASE: project.own_image}
    if not (native or project.config.is_confined):  # otherwise every source is approved anyway
        if needed := logins_needed(project):
            sources = of_packages(readable_part(project, readable), needed)
            found[approvals.LOGINS] = found.get(approvals.LOGINS, {}) | sources
        if images := of_images(whole(project)):
            found[approvals.LOGINS] = found.get(approvals.LOGINS, {}) | images
        return found
    pair = LockPair(project)
    sources = package_grants(project) | _contents(readable_part(project, readable))
    sources |= pin_grants(pair.pins, pair.base, pair.tools, pair.services)
    if project.config.is_confined:  # a build has the network, and reads the workspace
        found["grants"] |= image_grants(project) | sources
        if project.config.image.dockerfile:
            found["grants"][DOCKERFILE] = own_dockerfile(whole(project)).digest
    return found | ({"native": sources | native_grants(project)} if native else {})


def of_a_config(project: Project, readable: Grants, is_confined: bool) -> Grants:
    """Returns the part of `wanted` that follows from the config's keys."""
    if not is_confined:
        return access_grants(project)
    sources = package_grants(project) | _contents(readable_part(project, readable))
    return access_grants(project) | image_grants(project) | sources


def readable_part(project: Project, readable: Grants) -> ApprovedProject:
    """Returns the project without the keys whose paths `readable` lacks."""
    paths = {key: value for key, value in access_grants(project).items() if key.endswith(ON_THIS_HOST)}
    return whole(without(project, [key.removesuffix(ON_THIS_HOST) for key in paths if readable.get(key) != paths[key]]))


def _contents(project: ApprovedProject) -> Grants:
    found = {f"files.{path}": file.digest for path, file in manifest(project, None)[0].files.items()}
    for name, package in project.config.packages.items():
        if isinstance(origin := package.origin, Folder) and not package.dev:
            found[f"packages.{name} (its files)"] = folder_digest(project, name, origin)
    return found


def _pushed_files(project: Project) -> Grants:
    """A cluster's image has the user's own [files] too, and whoever can pull it can read them."""
    own = sorted(path for path, source in project.config.files.items() if project.team.config.files.get(path) != source)
    is_pushed = any(cluster.image for cluster in project.config.clusters.values())
    return {"your own [files], pushed in a cluster's image": own} if own and is_pushed else {}


def _nesting(project: Project) -> Grants:
    """Makes a workspace inside a restricted one need approval, because the agent could have written its config."""
    parents, worktrees = project.workspace.root.parents, (data_folder() / "worktrees").resolve()
    confined = (each for each in parents if _is_restricted(Workspace(each, None)))
    outer = next(confined, None) or (worktrees if worktrees in parents else None)
    text = dumps([layer.text for layer in project.layers if layer.name != "personal"])
    return {f"a workspace of its own inside {outer}": sha256(text.encode()).hexdigest()[:16]} if outer else {}


def _is_restricted(workspace: Workspace) -> bool:
    """Whether its box lacks something that a box in one of its folders would have."""
    for grants in (approvals.read(workspace)["grants"], last_use.read(workspace).trusted_once or {}):
        mounts = map(parse_mount, grants.get("box.mounts", ()))
        covers_a_part = any(PurePosixPath(each.target).is_relative_to(workspace.root) for each in mounts)
        if confine(grants) or "box.env_file" in grants or covers_a_part:
            return True
    return False
