"""`export`: writes a box as a file for another tool. A key that the tool does not support is an error."""

import logging
import re
from dataclasses import replace

from pibox.commands.lock import build, lock_and_build
from pibox.commands.mutex import box_mutex
from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.values import POD_BOX_NAME
from pibox.project.workspace import Workspace
from pibox.targets.container.export import as_file
from pibox.targets.pod.export import as_yaml, named_image
from pibox.targets.pod.requirements import require_supported
from pibox.targets.pod.spec import PodSpec
from pibox.targets.pod.target import PodTarget

log = logging.getLogger(__name__)
# These keys work only while the pibox command manages the box.
NEVER = ("seal", "ssh", "box.hide", "box.host_ports", "box.env_file")
FORMATS = {
    "compose": NEVER,
    "devcontainer": (*NEVER, "services"),
    "kubernetes": ("box.env_file",),  # and what no pod can honour
}


def export(workspace: Workspace, ask: trust.Ask, kind: str, image: str | None, name: str | None = None) -> str:
    if kind not in (*FORMATS, "sbom"):
        raise BadInput("usage", f"There is no format {kind}.", f"Choose from: {', '.join(FORMATS)}, sbom")
    if kind == "sbom" and image:
        raise BadInput("usage", "A bill of materials is made from the lock, so it takes no --image.")
    if kind != "kubernetes" and (workspace.cluster or name is not None):
        raise BadInput("usage", "--cluster and --name are only for `export kubernetes`.")
    project = trust.approved_project(workspace, ask)
    if kind == "sbom":
        from pibox.commands.sbom import sbom  # slow to import

        return sbom(project)
    if not workspace.cluster:
        _require_supported(project, kind)
    if kind == "kubernetes":
        return _for_kubernetes(project, ask, image, name).rstrip("\n")
    image = image or project.config.image.from_ or build(workspace, ask, locked=False).tag
    return as_file(project, kind, image).rstrip("\n")


def _for_kubernetes(project: ApprovedProject, ask: trust.Ask, image: str | None, name: str | None) -> str:
    """Without a cluster to look at, the name stays the local box's, so that claims of an earlier export are found."""
    workspace = project.workspace
    require_supported(project)
    if name is not None and not re.fullmatch(POD_BOX_NAME, name):
        raise BadInput("usage", '--name must be "pibox-" followed by at most 35 of a-z, 0-9 and -.')
    if project.config.box.env_file:
        log.warning("The file has nothing of box.env_file. Only pibox's own commands hand those values to the pod.")
    if workspace.cluster:
        found = (target := PodTarget(workspace)).find()
        name = name or found.name
        if not image:
            with box_mutex(workspace):
                project, built = lock_and_build(target, ask, locked=False)
                return as_yaml(replace(target.spec(found, built, project), name=name))
    if not (image := image or project.config.image.from_):
        hint = "Add --cluster NAME. Or run `pibox build --push IMAGE`, and give that name to --image or image.from."
        raise BadInput("usage", "A cluster needs an image that it can pull.", hint)
    return as_yaml(PodSpec(project, name or workspace.name, named_image(project.engine, image)))


def _require_supported(project: ApprovedProject, kind: str) -> None:
    config = project.config
    given = config.model_dump(exclude_defaults=True)
    for path in (key.split(".") for key in FORMATS[kind]):
        if given.get(path[0], {}).get(path[1]) if path[1:] else path[0] in given:
            raise project.refusal(path, f"is not supported in a {kind} file, so nothing was exported")
    if kind == "devcontainer":
        for key, value in given.get("box", {}).items():
            if "${" in str(value):
                raise project.refusal(["box", key], "has a ${, which a devcontainer.json cannot hold as text")
