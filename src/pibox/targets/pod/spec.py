"""What every pod of a project has in common: the restricted profile, its volumes, its variables and its services."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pibox.core import resources
from pibox.core.paths import BOX_HOME
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.project.config.values import size_in_bytes
from pibox.system.time_zone import time_zone
from pibox.targets.container.mounts import git, git_settings
from pibox.targets.container.mounts.workspace_mounts import MountPlan
from pibox.targets.container.on_create import MARKS
from pibox.targets.container.services import readiness
from pibox.targets.container.services.spec import AS_THE_USER, data_folder, ready_command
from pibox.targets.pod.kubectl import Object
from pibox.targets.pod.objects import BOX, CLAIMS, DELIVER, DEPOT, SERVICE_PREFIX, UID, WORKSPACE

# Folders in the workspace's claim. templates/pod/claims.sh creates them.
FILES, CREATED = ".pibox-workspace", ".pibox-created"
# What the scheduler sets aside for a container. Without these, it would set aside the whole of each limit.
REQUESTED_MEMORY, REQUESTED_CORES = 256 * 2**20, 0.1
WAITING_MEMORY = 2**30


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
        return [self._service(name, service) for name, service in self.project.config.services.items()]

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
            limits = {"timeoutSeconds": readiness.ANSWER_TIME, "failureThreshold": readiness.TIME_LIMIT}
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
        optional = {
            "nodeSelector": {"kubernetes.io/arch": architecture} if architecture else None,
            "imagePullSecrets": [{"name": cluster.pull_secret}] if cluster and cluster.pull_secret else None,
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
