"""The objects of a box. `export kubernetes` prints them, and `up --cluster` applies them."""

import hashlib
import json
import shlex
from collections.abc import Iterable, Sequence

from pibox.core.paths import ENTER
from pibox.project.config.ports import parse_ports
from pibox.targets.container import on_create
from pibox.targets.container.processes import IDLE_COMMAND
from pibox.targets.container.services.containers import SHORT_STOP_TIME
from pibox.targets.container.services.spec import stop_time
from pibox.targets.pod.kubectl import Object
from pibox.targets.pod.objects import COMPONENT, SPEC, labels_of
from pibox.targets.pod.spec import PodSpec, script, words

CREATION_ENDED = "pibox: on_create has ended."


def claim_name(volume: str, box: str) -> str:
    """Returns the name that Kubernetes gives a claim of a StatefulSet's first pod."""
    return f"{volume}-{box}-0"


def claimed_volumes(volumes: Iterable[str], box: str) -> list[Object]:
    """Returns the entries with which a pod outside the StatefulSet gets the box's claims."""
    return [{"name": each, "persistentVolumeClaim": {"claimName": claim_name(each, box)}} for each in volumes]


def creation_command(spec: PodSpec) -> list[str]:
    """Runs what is left of on_create, after any attempt that is under way."""
    return ["flock", "--close", on_create.MARKS, "sh", "-c", on_create.script(spec.project)]


def box_objects(spec: PodSpec) -> list[Object]:
    commands = spec.project.config.box.on_create
    creating = f"{shlex.join(creation_command(spec))}; echo '{CREATION_ENDED}'; " if commands else ""
    ready = words(ENTER, "-", "sh", "-c", script("ready.sh"), on_create.MARKS, *on_create.by_mark(commands))
    ports = dict.fromkeys(parse_ports(each).box for each in spec.project.config.box.ports)
    box = spec.box(
        args=words("sh", "-c", f"{creating}exec {shlex.join(IDLE_COMMAND)}"),
        readinessProbe={"exec": {"command": ready}, "periodSeconds": 3, "timeoutSeconds": 30},
        ports=[{"containerPort": port} for port in ports],
    )
    pod = spec.pod([spec.claims_step(spec.volumes), *spec.services()], [box])
    if services := spec.project.config.services.values():  # which stop one after the other
        pod["terminationGracePeriodSeconds"] = sum(map(stop_time, services)) + SHORT_STOP_TIME
    return stateful_objects(spec, spec.name, labels_of(spec.name), pod, spec.volumes)


def stateful_objects(spec: PodSpec, name: str, labels: Object, pod: Object, volumes: Sequence[str]) -> list[Object]:
    """Returns a StatefulSet of one pod with a claim for each volume, after the Service that names the pod."""
    digest = hashlib.sha256(json.dumps(pod).encode()).hexdigest()[:16]
    metadata = {"name": name, "labels": labels}
    return [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"clusterIP": "None", "selector": labels},
        },
        {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": metadata,
            "spec": {
                "serviceName": name,
                "replicas": 1,
                "podManagementPolicy": "Parallel",  # or a corrected file would never replace a pod that is not ready
                "selector": {"matchLabels": labels},
                "template": {"metadata": pod_metadata(labels, {SPEC: digest}), "spec": pod},
                "volumeClaimTemplates": [{"metadata": {"name": volume}, "spec": spec.claim} for volume in volumes],
            },
        },
    ]


def pod_metadata(labels: Object, annotations: Object) -> Object:
    """A pod requests little, so an autoscaler would take its node for idle, and evict the agent."""
    annotations = annotations | {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    annotations["karpenter.sh/do-not-disrupt"] = "true"
    if COMPONENT in labels:  # a mesh's proxy would start too late for a run, and keep its pod from ending
        labels = labels | {"sidecar.istio.io/inject": "false"}
        annotations["linkerd.io/inject"] = "disabled"
    return {"labels": labels, "annotations": annotations}


def spec_digest(stateful_set: Object) -> str:
    return str(stateful_set["spec"]["template"]["metadata"].get("annotations", {}).get(SPEC, ""))
