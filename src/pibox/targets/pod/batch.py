"""Submits the runs of one `pibox run --cluster`, finds out how they are doing, and removes them."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.content import Content, tar_of
from pibox.core.drafts import scratch_folder
from pibox.core.errors import StepFailed
from pibox.targets.pod import jobs, policy
from pibox.targets.pod.helper import lines
from pibox.targets.pod.kubectl import TRANSFER_TIME, Kubectl, Object
from pibox.targets.pod.objects import COMPONENT, DELIVER, DEPOT, Pod, labels_of
from pibox.targets.pod.spec import PodSpec
from pibox.targets.pod.waiting import wait_for, wait_for_any
from pibox_entry.protocol import PROGRAM
from pibox_entry.runs import depot
from pibox_entry.runs.folder import Task

INDEX = "batch.kubernetes.io/job-completion-index"
SURVEY = f"""cd {depot.FOLDER}
for n in $(ls attempts); do echo $n $(wc -l <attempts/$n) $(ls results/$n deliveries/$n-* 2>&-); done"""
# The depot of an older pibox has the whole result in results/N.
RESULT = f"""cd {depot.FOLDER}; file=results/$0
if [ ! -s "$file" ]; then file=.result-$$; trap 'rm "$file"' EXIT; {PROGRAM} job.result "$0" >$file; fi
stat --format=%s "$file"; cat "$file"
"""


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
        limits = policy.unless_restricted(self.kubectl, self.name, jobs.labels(self.name, "run"))
        self.kubectl.create([*limits, *jobs.depot_objects(spec, self.name, keys)])
        self._reach_depot(None)
        files: dict[str, Content] = {path.name: path for path in inputs}
        files |= {f"tasks/{index}": json.dumps(task._asdict()).encode() for index, task in enumerate(tasks)}
        unpack = f"cd {depot.FOLDER}; tar -xmf-; cat >/dev/null; test -s tasks/{len(tasks) - 1}; sync -f ."
        with tar_of(files) as tar:
            self._depot.run("sh", "-ec", unpack, stdin=tar, timeout=TRANSFER_TIME)
        self.kubectl.create(
            [jobs.job(spec, self.name, keys, count=len(tasks), at_once=at_once, timeout=tasks[0].timeout)]
        )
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
            self.kubectl.delete(*(f"pod/{pod.name}" for pod in pods), timeout=jobs.DELIVERY_TIME + 60)

    def remove(self) -> None:
        """Nothing is left to deliver, so the pods get no time for that."""
        self.kubectl.delete("jobs", self._selector, "--cascade=orphan")
        self.kubectl.delete("statefulsets,services", self._selector)
        self.kubectl.delete(
            "pods,secrets,persistentvolumeclaims,networkpolicies", self._selector, "--grace-period=1", "--wait=false"
        )
