"""Waits for a pod to start. One that is stuck is an error with the cluster's own reason, within a time limit."""

import json
import logging
import os
import select
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from pibox.core.errors import PiboxError, StepFailed
from pibox.system.engine import PULL_TIME
from pibox.targets.box import services
from pibox.targets.pod.kubectl import BOX, OWN_CONTAINERS, SERVICE_PREFIX, TAKE, Kubectl, Object, Pod, quota_hint

log = logging.getLogger(__name__)

RETRY_TIME = 15  # in which the kubelet tries a failed pull again
TAKE_TIME = 600  # in which a run's pod gets a large repository
QUIET_TIME = 4
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
UNDER_WAY = ("Pulling", "Pulled", "Created", "Started")  # events, which come before the pod's status changes
STARTING = ("ContainerCreating", "PodInitializing")


class Stage(NamedTuple):
    """How far a pod has got."""

    step: str  # the time limit starts again with each new step
    reason: str = ""  # the cluster's own
    hint: str = ""
    code: str = "pod-start"
    time_limit: float | None = None  # by default, the cluster's start_timeout
    running: str = ""  # the container that it is waiting for, whose log may say why


def stage_of(pod: Pod | None, cluster: str) -> Stage:
    if not pod:
        return Stage("has not been created")
    for condition in pod.failed_conditions():
        if condition["type"] == "PodScheduled":
            keys = f"box.memory, box.cpus and box.gpus, and the platform and storage_class of [clusters.{cluster}]"
            hint = f"Check {keys}. If the cluster needs longer to add a node, raise its start_timeout."
            return Stage("cannot be scheduled", condition.get("message", ""), hint, "pod-unschedulable")
    if pod.has_ended:
        return Stage("has ended", why_ended(pod), time_limit=None if pod.is_retried else 0)
    for name, container in pod.containers.items():
        is_injected = container.get("started") and name not in OWN_CONTAINERS and not name.startswith(SERVICE_PREFIX)
        if not is_injected and (stage := _stage_of_container(name, container, cluster)):
            return stage
    return Stage("has not started")


def _stage_of_container(name: str, container: Object, cluster: str) -> Stage | None:
    state, is_service = container.get("state", {}), name.startswith(SERVICE_PREFIX)
    what = f"the service {name.removeprefix(SERVICE_PREFIX)}" if is_service else f"its container {name}"
    waiting = state.get("waiting", {})
    if waiting.get("reason") in PULL_FAILURES:
        hint = f"The nodes must reach the registry. If it needs a login, set clusters.{cluster}.pull_secret."
        return Stage(f"cannot pull the image of {what}", waiting.get("message", ""), hint, "pod-pull", RETRY_TIME)
    has_finished = state.get("terminated", {}).get("exitCode") == 0 and not is_service
    if has_finished or (container.get("started") and (is_service or name == BOX)):
        return None
    hint = "In a pod, a service runs as uid 1000, and never as root." if is_service else ""
    if ending := state.get("terminated") or container.get("lastState", {}).get("terminated"):
        is_final = container.get("restartCount", 0) >= 2 or ending["exitCode"] in (137, 143)
        return Stage(f"cannot keep {what} running", _ending(ending), hint, time_limit=0 if is_final else None)
    if "running" in state:
        limit = services.READY_TIME + 30 if is_service else TAKE_TIME if name == TAKE else None
        return Stage(f"is waiting for {what}", time_limit=limit, running=name)
    return Stage(f"has not started {what}", "" if waiting.get("reason") in STARTING else waiting.get("message", ""))


def _ending(terminated: Object) -> str:
    cause = "It ran out of memory" if terminated.get("reason") == "OOMKilled" else "It exited"
    lines = terminated.get("message", "").strip().splitlines()[-services.LINES_SHOWN :]
    return "\n  ".join([f"{cause} with status {terminated['exitCode']}.", *lines])


def why_ended(pod: Pod) -> str:
    if message := pod.status.get("message"):
        return str(message)
    endings = ((name, each.get("state", {}).get("terminated")) for name, each in pod.containers.items())
    failed = ((name, each) for name, each in endings if each and each["exitCode"] and SERVICE_PREFIX not in name)
    return next((f"Its container {name} failed. {_ending(ending)}" for name, ending in failed), "")


class StartDeadline:
    """Follows one pod's start. `owner` is the object that creates the pod, whose events say why it could not."""

    def __init__(self, kubectl: Kubectl, owner: str) -> None:
        self.kubectl, self.owner = kubectl, owner
        self._since: dict[str, float] = {}
        self._reasons: dict[str, str] = {}
        self._told: set[str] = set()
        self._next_look = 0.0

    def check(self, pod: Pod | None) -> None:
        """Raises once the pod has been stuck for too long."""
        stage = stage_of(pod, self.kubectl.cluster.name)
        waited = time.monotonic() - self._since.setdefault(stage.step, time.monotonic())
        subject = f"pod {pod.name}" if pod else f"pod of {self.owner}"
        # A later "back-off" of a pull may leave out the cause.
        reason = self._reasons[stage.step] = max(self._reasons.get(stage.step, ""), stage.reason, key=len)
        if stage.step not in self._told and time.monotonic() > self._next_look and waited > QUIET_TIME:
            self._next_look = time.monotonic() + 2 * QUIET_TIME
            if why := reason or _last_news(self._events(pod)):
                self._told.add(stage.step)
                log.info("Waiting for the %s: %s", subject, why.partition("\n")[0])
        limit = self.kubectl.cluster.start_timeout if stage.time_limit is None else stage.time_limit
        if waited < limit:
            return
        events = [] if reason else self._events(pod)
        if not stage.running and events and events[-1]["reason"] in UNDER_WAY and waited < PULL_TIME:
            time.sleep(2)
            return
        if pod and stage.running:
            with suppress(PiboxError):
                lines = self.kubectl.run("logs", pod.name, f"--container={stage.running}", "--tail=5").splitlines()
                reason = "\n  ".join(["Its last lines were:", *lines]) if lines else ""
        message = f"The {subject} {stage.step}{f', after {waited:.0f} s' if limit else ''}."
        reason = reason or _last_news(events)
        raise StepFailed(stage.code, f"{message} {reason}".strip(), quota_hint(reason) or stage.hint)

    def explain(self, pod: Pod | None) -> str:
        stage = stage_of(pod, self.kubectl.cluster.name)
        return f"The pod {stage.step}. {stage.reason or _last_news(self._events(pod))}".strip()

    def _events(self, pod: Pod | None) -> list[Object]:
        about = f"uid={pod.content['metadata']['uid']}" if pod else f"name={self.owner}"
        with suppress(PiboxError):  # the user may not be allowed to read them
            found = self.kubectl.get("events", f"--field-selector=involvedObject.{about}")
            found = [each for each in found if each.get("reason") != "MissingClusterDNS"]  # which stops no pod
            return sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"]))
        return []


def _last_news(events: list[Object]) -> str:
    news = (each for each in reversed(events) if each.get("type") == "Warning" or each["reason"] == "Pulling")
    return next((str(each.get("message", "")) for each in news), "")


def wait_for(kubectl: Kubectl, name: str, is_there: Callable[[Pod], bool] = lambda pod: pod.is_running) -> Pod:
    """Waits for the pod of this name."""
    return wait_for_any(kubectl, f"--field-selector=metadata.name={name}", name.removesuffix("-0"), is_there)


def wait_for_any(kubectl: Kubectl, selector: str, owner: str, is_there: Callable[[Pod], bool]) -> Pod:
    patience = StartDeadline(kubectl, owner)
    with closing(watch(kubectl, selector)) as changes:
        while not (found := next(filter(is_there, pods := next(changes)), None)):
            patience.check(furthest(pods))
    return found


def furthest(pods: Iterable[Pod]) -> Pod | None:
    return min(pods, key=lambda pod: (pod.has_ended, "nodeName" not in pod.content["spec"], pod.name), default=None)


def watch(kubectl: Kubectl, selector: str) -> Generator[list[Pod], None, None]:
    """Yields the pods that are not being deleted, after each change and at least once a second. It never ends."""
    command = ["get", "pods", selector, "--watch", "--output-watch-events", "--output=json"]
    while True:  # the cluster ends a watch after a while
        with kubectl.exec.stream(*command, timeout=None) as client:
            yield from _changes(client.stdout.fileno())


def _changes(descriptor: int) -> Generator[list[Pod], None, None]:
    pods: dict[str, Pod] = {}
    rest = b""
    while True:
        if select.select([descriptor], [], [], 1)[0]:
            if not (block := os.read(descriptor, 2**20)):
                return
            *lines, rest = (rest + block).split(b"\n")
            for event in (event for event in map(json.loads, lines) if event["object"]["kind"] == "Pod"):
                pod = pods[event["object"]["metadata"]["name"]] = Pod(event["object"])
                if event["type"] == "DELETED" or pod.is_ending:
                    del pods[pod.name]
        yield list(pods.values())
