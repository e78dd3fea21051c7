"""A pod as a target. Its image is locked, built and probed with the local engine."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from pibox.core.errors import PiboxError, StepFailed, Unreachable
from pibox.core.operation import Operation
from pibox.core.paths import PYTHON
from pibox.image import build as images
from pibox.image.node import conda_platform
from pibox.image.resolver import pin
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.pinning import LockOptions, Pinning
from pibox.project.workspace import Workspace
from pibox.system.engine.objects import Mount
from pibox.system.exec import Exec, OtherProtocol
from pibox.targets import sessions
from pibox.targets.box import git, on_create, services
from pibox.targets.box.services import ready_command
from pibox.targets.pod import pushing, start
from pibox.targets.pod.instance import RunningPod, pod_status
from pibox.targets.pod.kubectl import BOX, SERVICE_PREFIX, UID, WORKSPACE, Kubectl, Pod, kubectl_for
from pibox.targets.pod.lookup import BoxResources, find_box
from pibox.targets.pod.spec import PodImage, PodSpec, box_objects
from pibox.targets.pod.waiting import StartDeadline
from pibox.targets.protocol import Build, Log, Report, Status
from pibox.verify.probe import Probe
from pibox.verify.runner import HostFacts, VerifyReport, verify

LOCAL = "needs this machine, which a pod cannot reach"
REFUSED = {
    "seal": "cannot be enforced in a pod, because pibox cannot prove that the pod has no other way out",
    "ssh": LOCAL,
    "box.docker": "needs a looser seccomp profile and an unmasked /proc, which a restricted pod cannot have",
    "box.host_ports": LOCAL,
    "box.mounts": LOCAL,
    "box.network": "names a Docker network, and a pod is on the cluster's network",
    "box.pids": "cannot be set for a pod. The cluster's own limit applies",
    "box.volume": "names a Docker volume, and a pod has claims of its own",
}


class PodTarget:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @cached_property
    def kubectl(self) -> Kubectl:
        return kubectl_for(self.workspace)

    def find(self) -> BoxResources:
        return find_box(self.kubectl, self.workspace)

    def mutex(self) -> AbstractContextManager[list[Operation[Any]]]:
        return nullcontext([])

    def prepare(self, project: ApprovedProject, *, dry_run: bool = False) -> None:
        require_supported(project)
        cluster = self.kubectl.cluster
        if not (cluster.image or project.config.image.from_):
            problem = 'needs an image, such as "registry.example.com/team/box", to which pibox can push'
            raise project.refusal(["clusters", cluster.name], problem)
        (found := self.find()).require_ours()
        start.require_same_project(found, self.workspace)
        if not (found.service or found.stateful_set):  # this finds a missing namespace or permission
            self.kubectl.create(box_objects(PodSpec(project, found.name, PodImage("any"))), "--dry-run=server")
            require_admitted(self.kubectl, PodSpec(project, found.name, PodImage("any")))
            require_architecture(self.kubectl, project)

    def resolve(self, project: ApprovedProject, options: LockOptions) -> Pinning:
        platform = pushing.foreign_platform(project) if project.config.tools else None
        return pin(
            project, options._replace(platform=conda_platform(project.engine, platform)) if platform else options
        )

    def build(self, pinning: Pinning) -> Build:
        return Build(*pushing.build(pinning.project, pinning.new))

    def without_a_build(self, pinning: Pinning) -> Build | None:
        return None

    def probe(
        self, build: Build, project: ApprovedProject, lock: Lock | None, *, user_files: bool, custom: bool
    ) -> VerifyReport:
        assert not user_files  # only `upgrade` asks for that, and it takes no --cluster
        return images.probe(build.id, project, lock)

    def spec(self, found: BoxResources, build: Build, project: ApprovedProject) -> PodSpec:
        return PodSpec(project, found.name, pushing.pushed(project, build.tag, found.running))

    def activate(self, build: Build, project: ApprovedProject, *, force: bool = False) -> RunningPod:
        found = self.find()
        return start.start(found, self.spec(found, build, project), force=force)

    def _is_stale(self, found: BoxResources, project: ApprovedProject) -> bool:
        """Without a local engine, only what is not part of the image is compared."""
        if not found.pod:
            return False
        with suppress(Unreachable):
            if not pushing.foreign_platform(project):
                image = images.current_image(project)
                if not (image and pushing.runs(found.pod, project, image.tag)):
                    return True
        return not start.is_current(found, PodSpec(project, found.name, pushing.image_of(found.pod)))

    def status(self, project: ApprovedProject, *, plan: bool = False) -> Status:
        found = self.find()
        stale, report = self._is_stale(found, project), Report()
        if pod := found.running:
            report = self._planned(pod)
            failed = {} if stale else on_create.pending(project, found.exec)
            report = report._replace(changes=[*report.changes, *(f"run `{each}`" for each in failed.values())])
        claims = [each["metadata"]["name"] for each in found.claims.values()]
        status = pod_status(self.workspace, found.name, found.pod, found.state, report, stale=stale, claims=claims)
        if found.state == "stopped":
            status.rows.append(("warning", StartDeadline(self.kubectl, found.name).explain(found.pod)))
        steps = [f"create the pod {found.pod_name}"] if not found.stateful_set else []
        steps += [f"replace the pod {found.pod_name}, unless it is busy"] if stale else []
        return status._replace(steps=["build and push the image, if it has changed", *steps] if plan and steps else ())

    def _planned(self, pod: Pod) -> Report:
        with suppress(OtherProtocol):  # it is then out of date
            return sessions.converge(RunningPod(self.workspace, self.kubectl, pod).as_user, "plan")
        return Report()

    def running(self) -> RunningPod:
        return RunningPod(self.workspace, self.kubectl, self.find().require_running())

    def verify(self, project: ApprovedProject, known: HostFacts, *, connect: bool, probe: Probe | None) -> VerifyReport:
        require_supported(project)
        found, lock = self.find(), current_lock(project)
        pod = found.require_running()
        stale, spec = self._is_stale(found, project), PodSpec(project, found.name, pushing.image_of(pod))
        outside = replace(
            known,
            stale=stale,
            outdated_pins=outdated(project, lock),
            uncreated=[] if stale else list(on_create.pending(project, found.exec).values()),
            git={} if stale else spec.git.for_checks | {"exported": False},
            services=self._services_for_checks(project, pod),
            ssh=replace(known.ssh, connect=connect),
        )
        return verify(RunningPod(self.workspace, self.kubectl, pod).subject(), project, lock, outside, probe=probe)

    def _services_for_checks(self, project: ApprovedProject, pod: Pod) -> list[dict[str, Any]]:
        told = []
        for name in {**project.config.services, **pod.services}:
            service, container = project.config.services.get(name), pod.services.get(name)
            facts = {
                "name": name,
                "state": "absent" if not container else "running" if "running" in container["state"] else "stopped",
                "stale": False,
                "is_configured": service is not None,
                "restarts": container["restartCount"] if container else 0,
                "ready": service and service.ready,
                "ready_command": ready_command(service) if service and service.ready else None,
                "command_prefix": self.kubectl.exec_in(pod.name, SERVICE_PREFIX + name).argv(with_input=True),
            }
            told.append(facts)
        return told

    def home(self, project: ApprovedProject, *, may_build: bool = False) -> AbstractContextManager[Exec]:
        return nullcontext(self.as_user())

    def python(self) -> Exec:
        return self.as_user().within(PYTHON)

    def as_user(self) -> Exec:
        return self.running().exec

    def _log(self, pod: Pod, container: str) -> Log:
        return Log(
            self.kubectl.exec._replace(head=[*self.kubectl.prefix, "logs", f"--container={container}"]), pod.name
        )

    def log(self) -> Log:
        found = self.find()
        return self._log(found.pod or found.require_running(), BOX)

    def service_logs(self) -> dict[str, Log]:
        pod = self.find().pod
        return {name: self._log(pod, SERVICE_PREFIX + name) for name in pod.services} if pod else {}

    def has_revoked_access(self, project: ApprovedProject) -> bool:
        return False

    def unfinished(self, project: ApprovedProject) -> list[Operation[Any]]:
        return []

    def ignores(self, key: str) -> bool:
        return key == "box.snapshots"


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
    for name in (name for name in config.services if "_" in name):
        raise project.refusal(["services", name], "has a _ in its name, which Kubernetes does not allow")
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
