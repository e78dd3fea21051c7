"""A running box in a pod. The fast path imports this module, so it must import nothing slow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import Interrupted, NotRunning
from pibox.core.paths import ENTER, SIGNAL, SUSPENDABLE
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.exec import Exec
from pibox.system.terminal import Session
from pibox.targets import sessions, up_cache
from pibox.targets.pod.kubectl import ANSWER_TIME, BOX, UID, WORKSPACE, Kubectl, Pod, kubectl_for
from pibox.targets.protocol import Report, ServiceStatus, Status, UserCommand, with_services
from pibox.verify.probe import Subject

if TYPE_CHECKING:
    from pibox.project.approved import ApprovedProject


POD_GONE = (1, 137)  # what kubectl exits with when it has lost the pod. A command can exit with them too
# KEYS FOLDER COMMAND...
WITH_KEYS = f'[ ! -f "$0" ] || . "$0"; cd "$1" 2>/dev/null || cd {WORKSPACE}; shift; exec env "$@"'


class RunningPod(NamedTuple):
    workspace: Workspace
    kubectl: Kubectl
    pod: Pod
    keys_file: str = "none"  # in the pod's memory. It exports box.pass_env and box.env_file
    found: Report = Report()  # by `up`, beside what the converge reports
    report: Report | None = None  # None unless this command has converged the home already
    stale: bool = False
    project: ApprovedProject | None = None

    @property
    def exec(self) -> Exec:
        return self.kubectl.exec_in(self.pod.name, BOX)

    @property
    def as_user(self) -> Exec:
        """Waits until the entrypoint has finished."""
        return self.exec.within(ENTER, "-")

    def converged(self) -> Status:
        report = self.report or sessions.converge(self.as_user)
        report = report.plus(notes=self.found.notes, problems=self.found.problems)
        report = report._replace(changes=[*self.found.changes, *report.changes])
        name = self.pod.name.removesuffix("-0")
        return pod_status(self.workspace, name, self.pod, "running", report, stale=self.stale)

    @contextmanager
    def session(self, command: UserCommand) -> Iterator[Session]:
        if self.report:
            sessions.log_report(self.converged().report)
        argv, variables = sessions.in_a_box(command, is_converged=bool(self.report))
        mark, ending_tools = sessions.tools_of_pi(command)
        variables |= mark
        options = [] if terminal.has_empty_input() else ["--stdin"]
        if command.on_terminal:
            options.append("--tty")
            variables |= terminal.settings_for_a_box()
        argv = sessions.in_tmux_if_asked(command._replace(argv=argv), self.pod.name, [SUSPENDABLE])
        inside = Path.cwd().relative_to(self.workspace.root) if self.workspace.holds(Path.cwd()) else "."
        name = os.urandom(8).hex()
        assignments = (f"{variable}={value}" for variable, value in variables.items())
        wrapper = ["sh", "-c", WITH_KEYS, self.keys_file, f"{WORKSPACE}/{inside}", *assignments, ENTER, name]
        signalling = self.exec.within(SIGNAL, name)
        yield Session(
            self.exec.machine,
            self.exec.argv(*wrapper, *argv, options=options),
            command.on_terminal,
            lambda which: not signalling.run(which, timeout=ANSWER_TIME, check=False).status,
            signalling.argv("END"),
            partial(self._after_session, ending_tools),
            self.as_user,
            name,
        )

    def _after_session(self, ending_tools: list[str], status: int) -> None:
        if ending_tools and status == Interrupted.status:
            self.exec.run(*ending_tools, timeout=ANSWER_TIME, check=False)
        if status in POD_GONE:
            now = [Pod(each) for each in self.kubectl.get(f"pod/{self.pod.name}")]
            if not (now and now[0].is_running and now[0].state_of(BOX) == self.pod.state_of(BOX)):
                message = f"The pod {self.pod.name} was stopped or restarted while the command ran."
                raise NotRunning("box-stopped", message, f"Its files are kept. Run: {advise('up')}")

    def keeper(self) -> None:
        return None

    def settings(self, reset: list[str]) -> dict[str, Any]:
        return dict(self.as_user.call("converge.settings", reset=reset))

    def subject(self) -> Subject:
        return Subject(self.as_user, UID, UID)


def pod_status(
    workspace: Workspace,
    name: str,
    pod: Pod | None,
    state: str,
    report: Report,
    *,
    stale: bool,
    claims: list[str] | None = None,
) -> Status:
    """Without `claims`, it names only the home's claim."""
    cluster = workspace.require_cluster()
    node, volume = pod.content["spec"].get("nodeName") if pod else None, f"home-{name}-0"
    described = ", ".join([f"{name}-0", state, *([f"on {node}"] if node else []), *(["out of date"] if stale else [])])
    rows = [
        ("cluster", f"{cluster.name}: the namespace {cluster.namespace} of {cluster.context}"),
        ("box", "absent" if state == "absent" else described),
        *([("image", pod.image)] if pod else []),
        ("volume", volume) if claims is None else ("claims", ", ".join(claims) or "none"),
    ]
    fields = {
        "box": None,
        "container": {"id": pod.content["metadata"]["uid"], "name": pod.name} if pod else None,
        "image": {"id": pod.image.partition("@")[2], "tag": pod.image.partition("@")[0]} if pod else None,
        "volume": {"name": volume},
    }
    return with_services(Status(workspace, state, stale, report, rows, fields), _services(pod, stale) if pod else [])


def _services(pod: Pod, stale: bool) -> Sequence[ServiceStatus]:
    def state(container: dict[str, Any]) -> str:
        return "ready" if container.get("started") else "not-ready" if "running" in container["state"] else "stopped"

    return [ServiceStatus(name, state(each), stale, each["name"], None) for name, each in pod.services.items()]


def remember(running: RunningPod) -> None:
    facts = {"keys_file": running.keys_file, "notes": running.found.notes}
    up_cache.save(running.workspace, pod=running.pod.name, run_id=running.pod.run_id, **facts)


def cached(workspace: Workspace) -> RunningPod | None:
    def question(record: up_cache.Record) -> list[str]:
        """With a raw path, kubectl does not first load the list of the cluster's resources."""
        path = f"/api/v1/namespaces/{workspace.require_cluster().namespace}/pods/{record['pod']}"
        return kubectl_for(workspace).exec.argv("get", f"--raw={path}")

    def if_running(record: up_cache.Record, described: dict[str, Any]) -> RunningPod | None:
        if not (pod := Pod(described)).is_running or pod.run_id != record["run_id"]:
            return None
        return RunningPod(workspace, kubectl_for(workspace), pod, record["keys_file"], Report(notes=record["notes"]))

    return up_cache.load(workspace, question, if_running)
