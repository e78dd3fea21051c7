"""The Job and the depot of one `pibox run --cluster`: submits them, finds out how they are doing, and removes them."""

import base64
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.content import Content, tar_of
from pibox.core.errors import StepFailed, Unreachable
from pibox.core.files import scratch_folder
from pibox.core.install_hints import local_install_hint
from pibox.core.paths import BOX_HOME
from pibox.targets.box import on_create
from pibox.targets.pod.helper import lines
from pibox.targets.pod.kubectl import COMPONENT, DELIVER, DEPOT, TAKE, TRANSFER_TIME, Kubectl, Object, Pod, labels_of
from pibox.targets.pod.spec import (
    FILES,
    PodSpec,
    from_secret,
    mount,
    pod_metadata,
    stateful_objects,
    unless_restricted,
    words,
)
from pibox.targets.pod.waiting import wait_for, wait_for_any
from pibox_entry.places import RUN_FOLDER
from pibox_entry.protocol import PROGRAM
from pibox_entry.runs import depot
from pibox_entry.runs.folder import IN_A_HELPER, Task
from pibox_entry.runs.in_pod import ALIVE, BEGUN
from pibox_ssh.keys import ensure_key

RETRIES = 2  # after a pod was lost
# A node that is short of memory or disk first evicts the pods that use more than they have asked for, with no notice.
MEMORY, DISK = "1Gi", "8Gi"
DELIVERY_TIME = 120  # that a deleted pod has to save its work
# Beside the run's own time limit: for pulling, for on_create, and for a depot that is away for a while.
SPARE_TIME = 2 * 3600
# The lock tells `deliver` when the box has ended, because the kernel frees it even after a kill.
HOLDING_LOCK = f'exec 9>{RUN_FOLDER}/{ALIVE}; flock 9; : >{RUN_FOLDER}/{BEGUN}; exec /opt/pibox/bin/entrypoint "$@"'
INDEX = "batch.kubernetes.io/job-completion-index"
SURVEY = f"""cd {depot.FOLDER}
for n in $(ls attempts); do echo $n $(wc -l <attempts/$n) $(ls results/$n deliveries/$n-* 2>&-); done"""
# The depot of an older pibox has the whole result in results/N.
RESULT = f"""cd {depot.FOLDER}; file=results/$0
if [ ! -s "$file" ]; then file=.result-$$; trap 'rm "$file"' EXIT; {PROGRAM} job.result "$0" >$file; fi
stat --format=%s "$file"; cat "$file"
"""


def labels(name: str, component: str) -> dict[str, str]:
    return labels_of(name) | {COMPONENT: component}


def _secret(name: str, of: str, values: Mapping[str, bytes]) -> Object:
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels(of, "run")}, "data": data}


def _with_secret(name: str) -> Object:
    return {"name": "secret", "secret": {"secretName": name, "defaultMode": 0o440}}


def _new_key() -> tuple[bytes, bytes]:
    if not shutil.which("ssh-keygen"):
        message = "A run on a cluster needs `ssh-keygen` on this machine, and it is not on PATH."
        raise Unreachable("no-ssh", message, local_install_hint("ssh"))
    with scratch_folder("depot") as folder:
        public = ensure_key(str(folder / "key"), "depot")
        return (folder / "key").read_bytes(), f"{public}\n".encode()


def depot_objects(spec: PodSpec, name: str, keys: Mapping[str, str]) -> list[Object]:
    """The ssh key is in a Secret of its own, which the agent's container does not get."""
    private, public = _new_key()
    server = spec.container(
        DEPOT,
        command=[PROGRAM, "job.serve"],
        volumeMounts=[mount("results", depot.FOLDER), mount("secret", depot.SECRET)],
    )
    pod = spec.pod([], [server], _with_secret(name), terminationGracePeriodSeconds=5)
    return [
        _secret(name, name, {"key": private, "key.pub": public, "known_hosts": b"depot " + public, "addresses": b""}),
        _secret(f"{name}-keys", name, {variable: os.fsencode(value) for variable, value in keys.items()}),
        *stateful_objects(spec, name, labels(name, DEPOT), pod, ["results"]),
    ]


def job(spec: PodSpec, name: str, keys: Mapping[str, str], *, count: int, at_once: int, timeout: float) -> Object:
    outside = {
        "env": [{"name": "PIBOX_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [
            mount("home", BOX_HOME),
            mount("workspace", f"{IN_A_HELPER}/clone", FILES),
            mount("state", f"{IN_A_HELPER}/state"),
            mount("secret", depot.SECRET),
        ],
    }
    box = spec.box(
        mount("state", RUN_FOLDER),
        keys=[from_secret(f"{name}-keys", variable) for variable in keys],
        command=words("/bin/sh", "-c", HOLDING_LOCK, "sh", PROGRAM, "job.work", on_create.script(spec.project, keys)),
    )
    memory = box["resources"]["limits"].get("memory", MEMORY)
    box["resources"]["requests"] |= {"memory": memory, "ephemeral-storage": DISK}
    pod = spec.pod(
        [
            spec.claims_step(spec.volumes),
            spec.container(TAKE, command=[PROGRAM, "job.take"], **outside),
            *spec.services(),
        ],
        [box, spec.container(DELIVER, command=[PROGRAM, "job.deliver"], **outside)],
        *({"name": volume, "emptyDir": {}} for volume in (*spec.volumes, "state")),
        _with_secret(name),
        restartPolicy="Never",
        terminationGracePeriodSeconds=DELIVERY_TIME,
        activeDeadlineSeconds=int(timeout) + SPARE_TIME,
    )
    not_needed = {"containerName": TAKE, "operator": "In", "values": [depot.NOT_NEEDED]}
    goes_on = {"containerName": DELIVER, "operator": "In", "values": [depot.GOES_ON]}
    rules = [{"action": "FailIndex", "onExitCodes": not_needed}, {"action": "Ignore", "onExitCodes": goes_on}]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels(name, "run")},
        "spec": {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": at_once,
            "backoffLimitPerIndex": RETRIES,
            "podReplacementPolicy": "Failed",  # so that a deleted pod can first deliver its work
            "podFailurePolicy": {"rules": rules},
            "template": {"metadata": pod_metadata(labels(name, "run"), {}), "spec": pod},
        },
    }


class Survey(NamedTuple):
    """What the cluster has of a batch. Runs are known by their index."""

    job: Object | None
    pods: dict[int, list[Pod]]  # the oldest first
    has_depot: bool
    attempts: Mapping[int, int] = {}  # how many pods have taken each task
    results: Collection[int] = ()  # the runs that have ended
    delivered: Collection[int] = ()  # those that have sent anything

    def is_given_up(self, index: int) -> bool:
        """Whether no further pod will work on this run."""
        if self.active(index):
            return False
        status = self.job.get("status", {}) if self.job else {}
        ended = ",".join(filter(None, [status.get("completedIndexes"), status.get("failedIndexes")]))
        spans = (span.split("-") for span in ended.split(",") if span)
        is_over = any(each["type"] in ("Complete", "Failed") for each in status.get("conditions", ()))
        return not self.job or is_over or any(int(span[0]) <= index <= int(span[-1]) for span in spans)

    def active(self, index: int) -> Pod | None:
        return next((pod for pod in reversed(self.pods.get(index, [])) if not pod.has_ended), None)


class Batch:
    def __init__(self, kubectl: Kubectl, name: str) -> None:
        self.kubectl, self.name = kubectl, name
        self._depot, self._address = kubectl.exec_in(f"{name}-0", DEPOT), ""

    @property
    def _depot_pod(self) -> str:
        return f"{self.name}-0"

    @property
    def _selector(self) -> str:
        return "--selector=" + ",".join([*(f"{key}={value}" for key, value in labels_of(self.name).items()), COMPONENT])

    def submit(
        self, spec: PodSpec, keys: Mapping[str, str], tasks: Sequence[Task], inputs: Sequence[Path], at_once: int
    ) -> None:
        """The number of kubectl calls does not depend on the number of tasks. `inputs` are setup.tar and pack."""
        limits = unless_restricted(self.kubectl, self.name, labels(self.name, "run"))
        self.kubectl.create([*limits, *depot_objects(spec, self.name, keys)])
        self._reach_depot(None)
        files: dict[str, Content] = {path.name: path for path in inputs}
        files |= {f"tasks/{index}": json.dumps(task._asdict()).encode() for index, task in enumerate(tasks)}
        unpack = f"cd {depot.FOLDER}; tar -xmf-; cat >/dev/null; test -s tasks/{len(tasks) - 1}; sync -f ."
        with tar_of(files) as tar:
            self._depot.run("sh", "-ec", unpack, stdin=tar, timeout=TRANSFER_TIME)
        self.kubectl.create([job(spec, self.name, keys, count=len(tasks), at_once=at_once, timeout=tasks[0].timeout)])
        # Once one pod has started, the others can too. So the user learns of a problem before they leave.
        wait_for_any(self.kubectl, f"{self._selector}=run", self.name, lambda pod: pod.has_begun)

    def _reach_depot(self, pod: Pod | None) -> None:
        """Pods try the depot's name too, which follows it by itself. Its address is for a cluster without DNS."""

        def is_up(pod: Pod) -> bool:
            return "running" in pod.state_of(DEPOT) and "podIP" in pod.status and not pod.is_ending

        address = (pod if pod and is_up(pod) else wait_for(self.kubectl, self._depot_pod, is_up)).status["podIP"]
        if address != self._address:
            patch = {"stringData": {"addresses": f"{address} {self._depot_pod}.{self.name}"}}
            self.kubectl.run("patch", f"secret/{self.name}", "--type=merge", f"--patch={json.dumps(patch)}")
            self._address = address

    def look(self) -> Survey:
        """Returns the Job and its pods, without the results."""
        return self._look()[0]

    def _look(self) -> tuple[Survey, Pod | None]:
        found = self.kubectl.get("jobs,statefulsets,pods", self._selector)
        by_kind = {each["kind"]: each for each in found}
        pods = sorted(
            (each for each in found if each["kind"] == "Pod"), key=lambda x: x["metadata"]["creationTimestamp"]
        )
        by_index: dict[int, list[Pod]] = {}
        for pod in (each for each in pods if INDEX in each["metadata"].get("annotations", {})):
            by_index.setdefault(int(pod["metadata"]["annotations"][INDEX]), []).append(Pod(pod))
        server = next((Pod(each) for each in pods if each["metadata"]["name"] == self._depot_pod), None)
        return Survey(by_kind.get("Job"), by_index, "StatefulSet" in by_kind), server

    def survey(self) -> Survey:
        """The results are listed last, so a pod that was seen to have ended has delivered all that it will."""
        found, server = self._look()
        if not found.has_depot:
            self._require_no_claim()
            return found
        self._reach_depot(server)
        taken = {int(index): rest for index, *rest in map(str.split, lines(self._depot, SURVEY))}
        attempts = {index: int(rest[0]) for index, rest in taken.items()}
        results = {index for index, rest in taken.items() if f"results/{index}" in rest}
        return found._replace(attempts=attempts, results=results, delivered={n for n in taken if taken[n][1:]})

    def _require_no_claim(self) -> None:
        if self.kubectl.get(claim := f"persistentvolumeclaim/results-{self._depot_pod}"):
            hint = f"Results may still be on {claim}, so it is kept. To give them up, delete that claim with kubectl."
            raise StepFailed("cluster", f"The StatefulSet {self.name}, which holds the runs' results, is gone.", hint)

    @contextmanager
    def result(self, index: int) -> Iterator[IO[bytes]]:
        with scratch_folder("run") as folder, (folder / "result").open("w+b") as file:
            with self._depot.stream("sh", "-ec", RESULT, str(index)) as download:
                shutil.copyfileobj(download.stdout, file)
            file.flush()
            file.seek(0)
            if int(file.readline() or -1) != os.fstat(file.fileno()).st_size - file.tell():
                raise StepFailed("cluster", "The connection to the cluster was lost during the download.")
            yield file

    def withhold(self, indexes: Sequence[int]) -> None:
        """No pod takes these tasks any more."""
        self._reach_depot(None)
        self._depot.run("touch", *(f"{depot.FOLDER}/stopped/{index}" for index in indexes))

    def end(self, indexes: Sequence[int]) -> None:
        """Deletes the pods of these runs, and waits until they have delivered their work so far."""
        pods = list(filter(None, map(self.look().active, indexes)))
        for pod in (pod for pod in pods if "running" in pod.state_of(DELIVER)):
            with suppress(StepFailed):  # it has just ended
                self.kubectl.exec_in(pod.name, DELIVER).run("sh", "-c", f'echo "$0" >{depot.MOVED}', self._address)
        if pods:
            self.kubectl.delete(*(f"pod/{pod.name}" for pod in pods), timeout=DELIVERY_TIME + 60)

    def remove(self) -> None:
        """Nothing is left to deliver, so the pods get no time for that."""
        self.kubectl.delete("jobs", self._selector, "--cascade=orphan")
        self.kubectl.delete("statefulsets,services", self._selector)
        self.kubectl.delete(
            "pods,secrets,persistentvolumeclaims,networkpolicies", self._selector, "--grace-period=1", "--wait=false"
        )
