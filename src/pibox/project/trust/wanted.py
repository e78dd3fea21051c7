"""Everything about a project that needs approval, including the content of the files that a build reads."""

from hashlib import sha256
from json import dumps

from pibox.core.paths import data_folder
from pibox.project.approved import ApprovedProject
from pibox.project.config.project import Project
from pibox.project.config.sources import Folder
from pibox.project.dockerfile import own_dockerfile
from pibox.project.last_use import confine
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import folder_digest
from pibox.project.manifest import manifest
from pibox.project.trust import approvals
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
    if not (native or project.config.is_confined):
        return found
    paths = {key: value for key, value in found["grants"].items() if key.endswith(ON_THIS_HOST)}
    unread = [key.removesuffix(ON_THIS_HOST) for key, value in paths.items() if readable.get(key) != value]
    pair = LockPair(project)
    sources = package_grants(project) | _contents(whole(without(project, unread)))
    sources |= pin_grants(pair.pins, pair.base, pair.tools)
    if project.config.is_confined:  # a build has the network, and reads the workspace
        found["grants"] |= image_grants(project) | sources
        if project.config.image.dockerfile:
            found["grants"][DOCKERFILE] = own_dockerfile(whole(project)).digest
    return found | ({"native": sources | native_grants(project)} if native else {})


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
    confined = (each for each in parents if confine(approvals.read(Workspace(each, None))["grants"]))
    outer = next(confined, None) or (worktrees if worktrees in parents else None)
    text = dumps([layer.text for layer in project.layers if layer.name != "personal"])
    return {f"a workspace of its own inside {outer}": sha256(text.encode()).hexdigest()[:16]} if outer else {}
