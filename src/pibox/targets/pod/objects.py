"""What the cluster reports of a pod. The fast path imports this module."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from pibox.core.paths import POD_WORKSPACE
from pibox.targets.pod.kubectl import Object

WORKSPACE = POD_WORKSPACE
UID = 1000
BOX = "box"  # the container in which pi works
CLAIMS, TAKE, DELIVER, DEPOT = "claims", "take", "deliver", "depot"
OWN_CONTAINERS = (BOX, CLAIMS, TAKE, DELIVER, DEPOT)  # a cluster may inject others
SERVICE_PREFIX = "service-"
KIND, INSTANCE, COMPONENT = (f"app.kubernetes.io/{name}" for name in ("name", "instance", "component"))
SPEC, REPOSITORY = "dev.pibox/spec", "dev.pibox/repository"


def labels_of(instance: str) -> dict[str, str]:
    return {KIND: "pibox", INSTANCE: instance}


def is_ours(found: Object, instance: str) -> bool:
    return labels_of(instance).items() <= dict(found["metadata"].get("labels", {})).items()


def annotation(found: Object, key: str) -> str:
    return str(found["metadata"].get("annotations", {}).get(key, ""))


class Pod(NamedTuple):
    content: Object

    @property
    def name(self) -> str:
        return str(self.content["metadata"]["name"])

    @property
    def status(self) -> Object:
        return dict(self.content.get("status", {}))

    @property
    def is_ending(self) -> bool:
        return "deletionTimestamp" in self.content["metadata"]

    @property
    def is_overdue(self) -> bool:
        """Whether it should have ended a minute ago. Its node may be down."""
        due = self.content["metadata"].get("deletionTimestamp")
        return bool(due) and datetime.fromisoformat(due).timestamp() + 60 < time.time()

    @property
    def is_retried(self) -> bool:
        """Whether its owner replaces it when it has failed."""
        return bool(self.content["metadata"].get("ownerReferences"))

    @property
    def has_ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def containers(self) -> dict[str, Object]:
        """The status of each container, in the order in which they start."""
        found = (*self.status.get("initContainerStatuses", ()), *self.status.get("containerStatuses", ()))
        return {each["name"]: each for each in found}

    @property
    def services(self) -> dict[str, Object]:
        named = self.containers.items()
        return {name.removeprefix(SERVICE_PREFIX): each for name, each in named if name.startswith(SERVICE_PREFIX)}

    def state_of(self, container: str) -> Object:
        return dict(self.containers.get(container, {}).get("state", {}))

    @property
    def is_running(self) -> bool:
        return "running" in self.state_of(BOX) and not self.is_ending

    @property
    def has_begun(self) -> bool:
        return not {"running", "terminated"}.isdisjoint(self.state_of(BOX))

    @property
    def is_ready(self) -> bool:
        return bool(self.containers.get(BOX, {}).get("ready"))

    @property
    def run_id(self) -> str:
        """Differs once any container has been restarted or replaced."""
        return " ".join(f"{each.get('containerID')}:{[*each.get('state', ())]}" for each in self.containers.values())

    @property
    def image(self) -> str:
        return next(str(each["image"]) for each in self.content["spec"]["containers"] if each["name"] == BOX)

    def failed_conditions(self) -> Iterator[Object]:
        return (each for each in self.status.get("conditions", ()) if each["status"] == "False")
