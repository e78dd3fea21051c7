"""Finds a workspace's box in the namespace, and removes it."""

import getpass
import hashlib
import logging
import socket
import time
from pathlib import Path
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import NotRunning, StepFailed
from pibox.project.workspace import Workspace, slug_of
from pibox.system.exec import Exec
from pibox.targets.box import git
from pibox.targets.pod.kubectl import BOX, COMPONENT, INSTANCE, KIND, Kubectl, Object, Pod, is_ours
from pibox.targets.pod.spec import claim_name

log = logging.getLogger(__name__)
VOLUMES = ("home", "workspace", "data")


class BoxResources(NamedTuple):
    """What exists of a box."""

    kubectl: Kubectl
    name: str
    service: Object | None
    stateful_set: Object | None
    pod: Pod | None
    claims: dict[str, Object]  # by volume
    policy: Object | None = None

    @property
    def pod_name(self) -> str:
        return f"{self.name}-0"

    @property
    def running(self) -> Pod | None:
        return self.pod if self.pod and self.pod.is_running else None

    @property
    def state(self) -> str:
        return "running" if self.running else "stopped" if self.stateful_set else "absent"

    @property
    def exec(self) -> Exec:
        """Runs commands in the box, which must be running."""
        return self.kubectl.exec_in(self.pod_name, BOX)

    def again(self) -> "BoxResources":
        return _look(self.kubectl, [self.name])[0]

    def require_running(self) -> Pod:
        if self.running:
            return self.running
        place, hint = f"the cluster {self.kubectl.cluster.name}", f"Run: {advise('up')}"
        if self.stateful_set:
            raise NotRunning("box-stopped", f"The pod {self.pod_name} is not running on {place}.", hint)
        raise NotRunning("box-absent", f"There is no box {self.name} on {place}.", hint)

    def require_ours(self) -> None:
        for each in filter(None, [self.service, self.stateful_set]):
            # The first release put its labels only into the selectors.
            selector = each["spec"].get("selector", {})
            if not is_ours({"metadata": {"labels": selector.get("matchLabels", selector)}}, self.name):
                hint = f"Give the box another name in clusters.{self.kubectl.cluster.name}.name."
                raise StepFailed(
                    "name-taken", f"The {each['kind']} {self.name} was not made by pibox.", hint, unchanged=True
                )

    def remove_box(self) -> StepFailed | None:
        """Returns an error if the services had to be killed.

        It keeps the claims. `orphan` keeps them even if someone has made the StatefulSet their owner.
        """
        self.require_ours()
        if self.stateful_set:
            self.kubectl.delete(f"statefulset/{self.name}", "--cascade=orphan")
        pod, began = self.again().pod, time.monotonic()
        grace = pod.content["spec"].get("terminationGracePeriodSeconds", 30) if pod else 0
        names = [f"pod/{pod.name}"] if pod and is_ours(pod.content, self.name) else []
        if names := [*names, *([f"service/{self.name}"] if self.service else [])]:
            self.kubectl.delete(*names, timeout=grace + 180)
        was_killed = bool(pod and pod.services and "data" in self.claims) and time.monotonic() - began >= grace
        if self.policy and is_ours(self.policy, self.name):
            self.kubectl.delete(f"networkpolicy/{self.name}")
        message = (
            f"The pod's services did not stop within {grace} s, so they were killed, and may not have saved their data."
        )
        return (
            StepFailed("service-killed", message, "If one needs longer, raise its stop_timeout.")
            if was_killed
            else None
        )

    def put_back(self) -> None:
        """Creates the box again, as it was when it was found."""
        self.kubectl.apply(map(_as_written, filter(None, [self.policy, self.service, self.stateful_set])))


def _as_written(found: Object) -> Object:
    metadata = {key: value for key, value in found["metadata"].items() if key in ("name", "labels", "annotations")}
    return {"apiVersion": found["apiVersion"], "kind": found["kind"], "metadata": metadata, "spec": found["spec"]}


def usual_name(workspace: Workspace) -> str:
    """The name depends on the folder's name and the user's git email address, and not on the folder's path."""
    settings, _ = git.settings_in(Path("/"))
    addresses = [each.value for each in settings if each.key == "user.email" and each.is_users]
    owner = addresses[-1].lower() if addresses else f"{getpass.getuser()}@{socket.gethostname()}"
    return f"pibox-{slug_of(workspace.root)}-{hashlib.sha256(owner.encode()).hexdigest()[:10]}"


def find_box(kubectl: Kubectl, workspace: Workspace) -> BoxResources:
    """Claims that were made from a plain `export kubernetes` in this folder come first."""
    names = [kubectl.cluster.box] if kubectl.cluster.box else [workspace.name, usual_name(workspace)]
    found = _look(kubectl, names)
    return next((each for each in found if each.claims or each.stateful_set), found[-1])


def _look(kubectl: Kubectl, names: list[str]) -> list[BoxResources]:
    def parts(name: str) -> list[str]:
        claims = (f"persistentvolumeclaim/{claim_name(volume, name)}" for volume in VOLUMES)
        return [f"service/{name}", f"statefulset/{name}", f"pod/{name}-0", f"networkpolicy/{name}", *claims]

    listed = kubectl.get(*(part for name in names for part in parts(name)))
    there = {f"{each['kind'].lower()}/{each['metadata']['name']}": each for each in listed}
    boxes = []
    for name in names:
        service, stateful_set, pod, policy, *claims = map(there.get, parts(name))
        by_volume = {volume: claim for volume, claim in zip(VOLUMES, claims, strict=True) if claim}
        boxes.append(BoxResources(kubectl, name, service, stateful_set, Pod(pod) if pod else None, by_volume, policy))
    return boxes


def point_to_similar(found: BoxResources) -> None:
    """After a folder is renamed or an address changes, a new box would seem to have lost its data."""
    claims = found.kubectl.get("persistentvolumeclaims", f"--selector={KIND}=pibox,!{COMPONENT}")
    project, _, owner = found.name.rpartition("-")
    others = {each["metadata"]["labels"].get(INSTANCE, "") for each in claims} - {found.name}
    if similar := sorted(name for name in others if name.endswith(f"-{owner}") or name.startswith(f"{project}-")):
        log.info(
            "This box gets a new, empty home. If you meant one of these, put its name in clusters.%s.name: %s",
            found.kubectl.cluster.name,
            ", ".join(similar[:5]),
        )
