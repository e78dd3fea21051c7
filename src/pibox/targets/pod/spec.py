"""The objects of a box in a pod. `export kubernetes` prints them, and `up --cluster` applies them."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pibox.core import resources
from pibox.core.paths import BOX_HOME, ENTER
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_ports
from pibox.project.config.schema import Service
from pibox.project.config.values import size_in_bytes
from pibox.project.lock.pair import pinned_services
from pibox.system.time_zone import time_zone
from pibox.targets.box import git, git_settings, on_create, services
from pibox.targets.box.mounts import MountPlan
from pibox.targets.box.on_create import MARKS
from pibox.targets.box.services import AS_THE_USER, IDLE_COMMAND, SHORT_STOP_TIME, data_folder, ready_command, stop_time
from pibox.targets.pod.kubectl import (
    BOX,
    CLAIMS,
    COMPONENT,
    DELIVER,
    DEPOT,
    KIND,
    SERVICE_PREFIX,
    SPEC,
    UID,
    WORKSPACE,
    Kubectl,
    Object,
    labels_of,
)

# Folders in the workspace's claim. templates/pod/claims.sh creates them.
FILES, CREATED = ".pibox-workspace", ".pibox-created"
# What the scheduler sets aside for a container. Without these, it would set aside the whole of each limit.
REQUESTED_MEMORY, REQUESTED_CORES = 256 * 2**20, 0.1
WAITING_MEMORY = 2**30
CREATION_ENDED = "pibox: on_create has ended."
# Link-local addresses, and the other addresses at which Alibaba, AWS and Google serve a node's credentials.
DENIED = {
    "0.0.0.0/0": ["169.254.0.0/16", "100.100.100.200/32"],
    "::/0": ["fe80::/10", "fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128"],
}


class PodImage(NamedTuple):
    reference: str
    architecture: str = ""  # known only for an image that pibox has built


def script(name: str) -> str:
    return (resources.TEMPLATES / "pod" / name).read_text("utf-8")


def literal(text: object) -> str:
    """Kubernetes would expand $(NAME) in a command or a variable, and make one $ of two."""
    return re.sub(r"\$(?=[($])", "$$", str(text))


def words(*texts: object) -> list[str]:
    return list(map(literal, texts))


def mount(volume: str, path: str, folder: str = "") -> Object:
    return {"name": volume, "mountPath": path, **({"subPath": folder} if folder else {})}


def _plain(variables: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": literal(value)} for name, value in variables.items()]


def from_secret(secret: str, name: str) -> Object:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name, "optional": True}}}


@dataclass(frozen=True)
class PodSpec:
    project: ApprovedProject
    name: str  # the box's
    image: PodImage

    @property
    def with_data(self) -> list[str]:
        return [name for name, service in self.project.config.services.items() if service.data]

    @property
    def volumes(self) -> list[str]:
        return ["home", "workspace", *(["data"] if self.with_data else [])]

    @property
    def mounts(self) -> list[Object]:
        return [mount("home", BOX_HOME), mount("workspace", WORKSPACE, FILES), mount("workspace", MARKS, CREATED)]

    @cached_property
    def git(self) -> git_settings.GitSettings:
        return git_settings.for_box(self.project, MountPlan(self.project.workspace, git.NO_REPOSITORY, {}, {}))

    @property
    def variables(self) -> dict[str, str]:
        config = self.project.config
        zone = time_zone() if "TZ" not in config.image.env else None
        return {"PIBOX_POD": "1", **self.git.variables, **({"TZ": zone} if zone else {}), **config.box.env}

    def container(self, name: str, **fields: Any) -> Object:
        box, image = self.project.config.box, fields.pop("image", None)
        memory, cores = size_in_bytes(box.memory) if box.memory else None, float(box.cpus) if box.cpus else None
        limits = {"memory": memory, "cpu": cores, "nvidia.com/gpu": box.gpus if name == BOX else None}
        if name in (DELIVER, DEPOT):  # they would otherwise take the box's share of a quota for as long as they wait
            limits = {"memory": memory and min(memory, WAITING_MEMORY), "cpu": cores and min(cores, 1)}
        requests = {
            "memory": min(REQUESTED_MEMORY, memory or REQUESTED_MEMORY),
            "cpu": min(REQUESTED_CORES, cores or REQUESTED_CORES),
        }
        amounts: dict[str, Object] = {"requests": requests, "limits": limits}
        return {
            "name": name,
            "image": image or self.image.reference,
            # A node would otherwise keep what a tag meant when it first pulled it.
            **({} if image or "@" in self.image.reference else {"imagePullPolicy": "Always"}),
            **{key: value for key, value in fields.items() if value},
            "resources": {kind: {k: str(v) for k, v in each.items() if v} for kind, each in amounts.items()},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def box(self, *more_mounts: Object, keys: Sequence[Object] = (), **fields: Any) -> Object:
        """A variable in box.pass_env comes from `keys`, or else from the Secret that has the box's name."""
        given = {each["name"]: each for each in _plain(self.variables)}
        given |= {name: from_secret(self.name, name) for name in self.project.config.box.pass_env}
        given |= {each["name"]: each for each in keys}
        mounts = [*self.mounts, mount("shm", "/dev/shm"), *more_mounts]
        return self.container(BOX, **fields, workingDir=WORKSPACE, env=list(given.values()), volumeMounts=mounts)

    def services(self) -> list[Object]:
        """Sidecars: each is ready before the next container starts, and none keeps a Job from ending."""
        return [self._service(name, service) for name, service in pinned_services(self.project).items()]

    def _service(self, name: str, service: Service) -> Object:
        mounts = [mount(f"shm-{name}", "/dev/shm")]
        mounts += [mount("data", data_folder(service), name)] if service.data else []
        fields: dict[str, Any]
        if service.image:
            fields = {"image": service.image, "args": words(*shlex.split(service.run or ""))}
            fields |= {"env": _plain(service.env), "volumeMounts": mounts}
        else:
            fields = {"command": words("/usr/bin/python3", "-IS", "-c", AS_THE_USER, service.run)}
            fields |= {"env": _plain(self.variables | service.env), "volumeMounts": [*self.mounts, *mounts]}
            fields["workingDir"] = WORKSPACE
        if service.ready:
            limits = {"timeoutSeconds": services.READY_ANSWER_TIME, "failureThreshold": services.READY_TIME}
            fields["startupProbe"] = {"exec": {"command": words(*ready_command(service))}, "periodSeconds": 1, **limits}
        return self.container(SERVICE_PREFIX + name, **fields, restartPolicy="Always")

    def claims_step(self, volumes: Sequence[str]) -> Object:
        command = words("/bin/sh", "-ec", script("claims.sh"), "sh", self.image.reference, *self.with_data)
        mounts = [mount(volume, f"/claims/{volume}") for volume in volumes]
        return self.container(CLAIMS, command=command, volumeMounts=mounts)

    def pod(self, first: Sequence[Object], containers: Sequence[Object], *volumes: Object, **fields: Any) -> Object:
        """Returns a pod's spec. Its `first` containers start one after the other."""
        cluster, architecture = self.project.workspace.cluster, self.image.architecture
        used = {each["name"] for container in (*first, *containers) for each in container.get("volumeMounts", ())}
        memory = {"medium": "Memory", "sizeLimit": str(size_in_bytes(self.project.config.box.shm))}
        shared_memory = [{"name": name, "emptyDir": memory} for name in sorted(used) if name.startswith("shm")]
        names = list(self.project.config.services)
        optional = {
            "nodeSelector": {"kubernetes.io/arch": architecture} if architecture else None,
            "imagePullSecrets": [{"name": cluster.pull_secret}] if cluster and cluster.pull_secret else None,
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": names}] if names else None,
            "initContainers": list(first),
        }
        return {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), UID),
                "fsGroupChangePolicy": "OnRootMismatch",  # or each start would open up the modes of ssh's keys
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            **fields,
            **{key: value for key, value in optional.items() if value},
            "containers": list(containers),
            "volumes": [*volumes, *shared_memory],
        }

    @property
    def claim(self) -> Object:
        cluster = self.project.workspace.cluster
        return {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": cluster.storage if cluster else "10Gi"}},
            **({"storageClassName": cluster.storage_class} if cluster and cluster.storage_class else {}),
        }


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
    # On one stream, because the pod's log could put a line of stderr after the mark.
    creating = f"{shlex.join(creation_command(spec))} 2>&1; echo '{CREATION_ENDED}'; " if commands else ""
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


def policy_for(name: str, labels: Object) -> Object:
    """Some network plugins never match a pod by its address, and a node's DNS cache has a link-local address."""
    blocks = [{"ipBlock": {"cidr": everything, "except": denied}} for everything, denied in DENIED.items()]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "podSelector": {"matchLabels": labels_of(name)},
            "policyTypes": ["Egress"],
            "egress": [
                {"to": [*blocks, {"namespaceSelector": {}}]},
                {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
            ],
        },
    }


def unless_restricted(kubectl: Kubectl, name: str, labels: Object) -> list[Object]:
    """Returns no policy if one of the namespace's own limits these pods. Policies add up, so ours would lift that."""
    theirs = (
        each for each in kubectl.get("networkpolicies") if each["metadata"].get("labels", {}).get(KIND) != "pibox"
    )
    limiting = (each["spec"] for each in theirs if "Egress" in each["spec"].get("policyTypes", ()))
    return [] if any(_selects(each.get("podSelector", {}), labels) for each in limiting) else [policy_for(name, labels)]


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        is_in = rule["key"] in labels and (not rule.get("values") or labels[rule["key"]] in rule["values"])
        return is_in == (rule["operator"] in ("In", "Exists"))

    wanted = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", ())))
