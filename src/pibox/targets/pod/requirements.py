"""Refuses the keys that a pod cannot honour, and a cluster on which no pod of pibox's could start."""

from contextlib import suppress

from pibox.core.errors import PiboxError, StepFailed
from pibox.project.approved import ApprovedProject
from pibox.system.engine.objects import Mount
from pibox.targets.container.mounts import git
from pibox.targets.container.services import spec as services
from pibox.targets.pod.kubectl import Kubectl
from pibox.targets.pod.objects import BOX, UID, WORKSPACE
from pibox.targets.pod.spec import PodSpec

LOCAL = "needs this machine, which a pod cannot reach"
REFUSED = {
    "seal": "cannot be enforced in a pod, because pibox cannot prove that the pod has no other way out",
    "ssh": LOCAL,
    "box.host_ports": LOCAL,
    "box.mounts": LOCAL,
    "box.network": "names a Docker network, and a pod is on the cluster's network",
    "box.pids": "cannot be set for a pod. The cluster's own limit applies",
    "box.volume": "names a Docker volume, and a pod has claims of its own",
}


def require_supported(project: ApprovedProject) -> None:
    config = project.config
    given = config.model_dump(exclude_defaults=True)
    for key, problem in REFUSED.items():
        table, _, name = key.partition(".")
        if name in given.get(table, {}) if name else table in given:
            raise project.refusal(key.split("."), problem)
    if project.hidden and (tracked := git.tracked(project.workspace, project.hidden)):  # a pod gets no other file
        key = "hide" if config.box.hide else "env_file"
        raise project.refusal(["box", key], f"names {tracked[0]}, which git tracks, so the pod's clone would have it")
    for name, package in config.packages.items():
        if package.dev:
            raise project.refusal(["packages", name, "dev"], LOCAL)
    if not str(config.box.gpus or 1).isdecimal():
        raise project.refusal(["box", "gpus"], "must be a number for a pod")
    services.require_valid(project, [Mount("volume", "", WORKSPACE)])


def require_admitted(kubectl: Kubectl, spec: PodSpec) -> None:
    """OpenShift accepts a StatefulSet, and then refuses each of its pods. Any other refusal is told when it happens."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": f"{spec.name}-"}}
    try:
        kubectl.create([{**pod, "spec": spec.pod([], [spec.container(BOX)])}], "--dry-run=server")
    except PiboxError as error:
        if "security context constraint" in error.detail:
            message = f"This OpenShift cluster does not let a pod run as the user {UID}, which pibox's image needs."
            command = f"oc adm policy add-scc-to-user nonroot-v2 -n {kubectl.cluster.namespace} -z default YOUR_USER"
            raise StepFailed("cluster", message, f"Ask its administrator to run: {command}") from None


def require_architecture(kubectl: Kubectl, project: ApprovedProject) -> None:
    if project.config.image.from_:
        return
    cluster, found = kubectl.cluster, set[str]()
    with suppress(PiboxError):  # many users may not list the nodes
        found = {node["metadata"].get("labels", {}).get("kubernetes.io/arch") for node in kubectl.get("nodes")} - {None}
    if found and not cluster.platform and project.engine.info.architecture not in found:
        problem = f'needs platform = "linux/{min(found)}", because no node can run an image for this machine'
        raise project.refusal(["clusters", cluster.name], problem)
