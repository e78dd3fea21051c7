"""The user's kubectl, held to one context and one namespace. The fast path imports this module."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.errors import BadInput, PiboxError, StepFailed, Unreachable
from pibox.core.process import Done, Input
from pibox.project.workspace import Cluster, Workspace
from pibox.system import machine
from pibox.system.exec import Exec

Object = dict[str, Any]
ANSWER_TIME, REQUEST_TIME = 60, 15
TRANSFER_TIME = 12 * 3600
DENIED = r"is forbidden: User|\(Unauthorized\)|must be logged in|asked for the client to provide|getting credentials"
SILENT = r"Unable to connect|connection to the server|connection refused|context deadline|Client\.Timeout|dial tcp"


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
