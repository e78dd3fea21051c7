"""Everything about a project that needs approval, including the content of the files that a build reads."""

from hashlib import sha256
from json import dumps
from pathlib import PurePosixPath

from pibox.core.paths import data_folder
from pibox.project import last_use
from pibox.project.approved import ApprovedProject
from pibox.project.config.mounts import parse_mount
from pibox.project.config.project import Project
from pibox.project.config.sources import Folder
from pibox.project.dockerfile import own_dockerfile
from pibox.project.last_use import confine
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import folder_digest
from pibox.project.manifest import manifest
from pibox.project.trust import approvals, logins
from pibox.project.trust.approvals import Approvals
from pibox.project.trust.grants import (
    DOCKERFILE,
    ON_THIS_HOST,
    Grants,
    access_grants,
    image_grants,
    native_grants,
    package_grants,
    pin_grants,
)
from pibox.project.trust.withholding import whole, without
from pibox.project.workspace import Workspace


def wanted(project: Project, readable: Grants, *, native: bool) -> Approvals:
    """Returns what has to be approved. A file outside the workspace is opened only if `readable` has its path."""
    found = {"grants": access_grants(project) | _nesting(project) | _pushed_files(project)}
    if project.own_image == last_use.read(project.workspace).helper_base:
        found[approvals.LOGINS] = {logins.HELPER_BASE: project.own_image}
    if not (native or project.config.is_confined):  # otherwise every source is approved anyway
        if needed := logins.needed(project):
            sources = logins.of_packages(readable_part(project, readable), needed)
            found[approvals.LOGINS] = found.get(approvals.LOGINS, {}) | sources
        if images := logins.of_images(whole(project)):
            found[approvals.LOGINS] = found.get(approvals.LOGINS, {}) | images
        return found
    pair = LockPair(project)
    sources = package_grants(project) | _contents(readable_part(project, readable))
    sources |= pin_grants(pair.pins, pair.base, pair.tools)
    if project.config.is_confined:  # a build has the network, and reads the workspace
        found["grants"] |= image_grants(project) | sources
        if project.config.image.dockerfile:
            found["grants"][DOCKERFILE] = own_dockerfile(whole(project)).digest
    return found | ({"native": sources | native_grants(project)} if native else {})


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
