"""The user's kubectl, held to one context and namespace, and what it reports. The fast path imports this module."""

import json
import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.errors import BadInput, PiboxError, StepFailed, Unreachable
from pibox.core.paths import POD_WORKSPACE
from pibox.core.process import Done, Input
from pibox.project.workspace import Cluster, Workspace
from pibox.system import machine
from pibox.system.exec import Exec

Object = dict[str, Any]
ANSWER_TIME, REQUEST_TIME = 60, 15
TRANSFER_TIME = 12 * 3600
DENIED = r"is forbidden: User|\(Unauthorized\)|must be logged in|asked for the client to provide|getting credentials"
SILENT = r"Unable to connect|connection to the server|connection refused|context deadline|Client\.Timeout|dial tcp"
WORKSPACE = POD_WORKSPACE
UID = 1000
BOX = "box"  # the container in which pi works
CLAIMS, TAKE, DELIVER, DEPOT = "claims", "take", "deliver", "depot"
OWN_CONTAINERS = (BOX, CLAIMS, TAKE, DELIVER, DEPOT)  # a cluster may inject others
SERVICE_PREFIX = "service-"
KIND, INSTANCE, COMPONENT = (f"app.kubernetes.io/{name}" for name in ("name", "instance", "component"))
SPEC, REPOSITORY = "dev.pibox/spec", "dev.pibox/repository"


class Kubectl(NamedTuple):
    cluster: Cluster
    prefix: list[str]

    @property
    def exec(self) -> Exec:
        """Runs kubectl itself."""
        return Exec(machine.HERE, self.prefix, explain=self._explain, explain_silence=self._explain_silence)

    def exec_in(self, pod: str, container: str) -> Exec:
        head = [*self.prefix, "exec", pod, f"--container={container}"]
        return self.exec._replace(head=head, tail=["--"], input_option="--stdin")

    def run(self, *arguments: str, stdin: Input = b"", timeout: float = ANSWER_TIME) -> str:
        return self.exec.run(*arguments, stdin=stdin, timeout=timeout).text

    def get(self, *arguments: str) -> list[Object]:
        """Returns the objects that exist."""
        text = self.run("get", *arguments, "--ignore-not-found", "--output=json", f"--request-timeout={REQUEST_TIME}s")
        found = json.loads(text) if text else {"items": []}
        return list(found.get("items", [found]))

    def create(self, objects: Iterable[Object], *options: str) -> None:
        """Unlike `apply`, this stores no copy of an object in its annotations, so it is safe for a Secret."""
        self.run("create", "--filename=-", *options, stdin=_as_list(objects))

    def apply(self, objects: Iterable[Object]) -> None:
        self.run("apply", "--filename=-", stdin=_as_list(objects))

    def delete(self, *arguments: str, timeout: int = 180) -> None:
        self.run("delete", *arguments, "--ignore-not-found", f"--timeout={timeout}s", timeout=timeout + ANSWER_TIME)

    def _explain(self, done: Done) -> PiboxError:
        return self.failure(done.stderr.decode("utf-8", "replace"))

    def _explain_silence(self, seconds: float) -> PiboxError:
        return self._unreachable(f"kubectl got no answer in {seconds:.0f} s.")

    def failure(self, stderr: str) -> PiboxError:
        """Returns kubectl's own reason as an error, without its log lines."""
        noise = r"[EWI]\d{4} \d\d:|Warning: |command terminated with exit code"
        lines = dict.fromkeys(line for line in stderr.strip().splitlines() if not re.match(noise, line))
        reason, cluster = "\n  ".join(lines)[-1500:] or stderr.strip()[-300:] or "kubectl was ended.", self.cluster
        if re.search(r"context (was not found|\".*\" does not exist)|no context exists", reason):
            hint = f"Correct clusters.{cluster.name}.context. To list your contexts, run: kubectl config get-contexts"
            return BadInput("cluster-context", f"Your kubeconfig has no context named {cluster.context}.", hint)
        if re.search(DENIED, reason):
            first = next((line for line in lines if re.search(DENIED, line)), reason)
            hint = f"Check that the namespace {cluster.namespace} is right, and that you have the role `edit` in it."
            hint = hint if "forbidden" in first else "Log in to the cluster again."
            return Unreachable("cluster-denied", f"The cluster {cluster.name} does not allow this: {first}", hint)
        if re.search(SILENT, reason):
            return self._unreachable(reason)
        if f'namespaces "{cluster.namespace}" not found' in reason:
            hint = f"pibox does not create namespaces. Create it, or correct clusters.{cluster.name}.namespace."
            return BadInput("config", f"The cluster {cluster.name} has no namespace {cluster.namespace}.", hint)
        return StepFailed("cluster", f"On the cluster {cluster.name}: {reason}", quota_hint(reason), detail=reason)

    def _unreachable(self, reason: str) -> Unreachable:
        hint = f"To try it yourself, run: {kubectl_advice(self.cluster, 'get', 'pods')}"
        return Unreachable("cluster-unreachable", f"The cluster {self.cluster.name} cannot be reached: {reason}", hint)


def kubectl_advice(cluster: Cluster, *arguments: str) -> str:
    """Returns a command for the user to run, whose current context and namespace may be others."""
    return shlex.join(["kubectl", f"--context={cluster.context}", "-n", cluster.namespace, *arguments])


def quota_hint(reason: str) -> str:
    return (
        "The namespace's quota asks for limits. Set box.memory and box.cpus." if "must specify limits" in reason else ""
    )


def _as_list(objects: Iterable[Object]) -> bytes:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}).encode()


def kubectl_for(workspace: Workspace) -> Kubectl:
    """A kubeconfig can name any program to run. So neither it nor a program may come from where an agent writes."""
    cluster = workspace.require_cluster()
    folders = [
        each for each in os.get_exec_path() if os.path.isabs(each) and not workspace.agent_can_change(Path(each))
    ]
    programs = (f"{folder}/kubectl" for folder in folders if os.path.isfile(f"{folder}/kubectl"))
    program = next(
        (each for each in programs if os.access(each, os.X_OK) and not workspace.agent_can_change(Path(each))), None
    )
    if not program:
        hint = "Install kubectl. pibox never runs one from the workspace, because an agent could have written it."
        raise Unreachable("no-kubectl", "--cluster needs kubectl, and there is none on your PATH.", hint)
    configs = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    for file in filter(None, [*configs, os.environ.get("KUBERC") or "~/.kube/kuberc"]):
        if workspace.agent_can_change(Path(os.path.expanduser(file))):
            message = f"kubectl would read {file}, which is in the workspace. An agent could make it run any program."
            raise BadInput("kubeconfig", message, "Move that file out of the workspace, and point KUBECONFIG to it.")
    chosen = [f"--context={cluster.context}", f"--namespace={cluster.namespace}"]
    return Kubectl(cluster, ["/usr/bin/env", f"PATH={os.pathsep.join(folders)}", program, *chosen])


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
