"""A box as Kubernetes objects, for `export kubernetes`."""

import logging
import re
from contextlib import suppress
from dataclasses import replace

from pibox.command.building import lock_and_build
from pibox.command.mutex import box_mutex
from pibox.core.errors import BadInput, Unreachable
from pibox.project.approved import ApprovedProject
from pibox.project.config.values import POD_BOX_NAME
from pibox.project.trust import Ask
from pibox.targets.pod import pushing
from pibox.targets.pod.kubectl import Object, kubectl_advice, labels_of
from pibox.targets.pod.spec import PodImage, PodSpec, box_objects, policy_for
from pibox.targets.pod.target import PodTarget, require_supported

log = logging.getLogger(__name__)

HEADING = """# Made by `pibox export kubernetes`. To work in it:
{secret}#   {kubectl} apply --filename THIS_FILE
#   {kubectl} exec --stdin --tty {name}-0 -- pi
# If kubectl refuses to change the StatefulSet, run this first. The claims, and your files on them, are kept.
#   {kubectl} delete statefulset {name}
# The NetworkPolicy at the end allows every address but the node's own. If your namespace already limits where pods
# may connect, delete it from this file, because policies add up.
"""


def kubernetes(project: ApprovedProject, ask: Ask, image: str | None, name: str | None) -> tuple[str, list[Object]]:
    """Returns the comment that the file starts with, and its objects."""
    spec = _spec(project, ask, image, name)
    cluster = project.workspace.cluster
    kubectl, secret = kubectl_advice(cluster) if cluster else "kubectl", ""
    if keys := spec.project.config.box.pass_env:
        secret = f"#   {kubectl} create secret generic {spec.name} --from-env-file=FILE    # with {', '.join(keys)}\n"
    heading = HEADING.format(secret=secret, kubectl=kubectl, name=spec.name)
    return heading, [*box_objects(spec), policy_for(spec.name, labels_of(spec.name))]


def _spec(project: ApprovedProject, ask: Ask, image: str | None, name: str | None) -> PodSpec:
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
                return replace(target.spec(found, built, project), name=name)
    if not (image := image or project.config.image.from_):
        hint = "Add --cluster NAME. Or run `pibox build --push IMAGE`, and give that name to --image or image.from."
        raise BadInput("usage", "A cluster needs an image that it can pull.", hint)
    with suppress(Unreachable):  # an export needs no engine
        image = pushing.with_digest(project.engine, image)
    if "@" not in image:
        log.warning("The digest of %s is not known here, so each start of the pod pulls that tag again.", image)
    return PodSpec(project, name or workspace.name, PodImage(image))
