"""Refuses the keys that a pod cannot honour."""

from pibox.project.approved import ApprovedProject
from pibox.system.engine.objects import Mount
from pibox.targets.container.mounts import git
from pibox.targets.container.services import spec as services
from pibox.targets.pod.objects import WORKSPACE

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
