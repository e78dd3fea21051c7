"""Runs on a cluster. Kubernetes starts them and sees them through. pibox submits them, and fetches their work."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import partial

from pibox.command.building import lock_and_build
from pibox.command.mutex import box_mutex
from pibox.core.errors import PiboxError, StepFailed
from pibox.core.files import scratch_folder
from pibox.core.paths import BOX_HOME
from pibox.core.process import show_lines
from pibox.features.credentials import keys
from pibox.features.runs import delivery
from pibox.features.runs.model import require_model
from pibox.features.runs.on_cluster.batch import Batch, Survey
from pibox.features.runs.records import Ending, Job, Run
from pibox.features.runs.request import RunRequest
from pibox.features.runs.runs import (
    OVERRAN,
    RUNNER_GONE,
    STOPPED,
    STOPPED_EARLY,
    Runs,
    SetUp,
    agent_log,
    current_run,
    state_log,
)
from pibox.features.runs.submission import Submission, require_nothing_hidden, task_of, write_parcel
from pibox.image.build import on_an_empty_home
from pibox.project.trust import Ask
from pibox.project.workspace import Cluster, Workspace
from pibox.system.exec import LONG, Exec
from pibox.targets import sessions
from pibox.targets.box.seal import keys_of
from pibox.targets.pod.helper import helper
from pibox.targets.pod.kubectl import BOX, DELIVER, Pod, kubectl_advice
from pibox.targets.pod.lookup import BoxResources
from pibox.targets.pod.spec import PodSpec
from pibox.targets.pod.target import PodTarget
from pibox.targets.pod.waiting import StartDeadline, furthest, stage_of, why_ended
from pibox.verify.probe import Subject

log = logging.getLogger(__name__)
POLL_TIME = 1
LONGEST_BACKOFF = 660  # that a Job waits before it starts a run's next pod
DELETED = "Its pods were deleted or evicted before it was done."


class ClusterRuns(Runs):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.target, self.cluster = PodTarget(workspace), workspace.require_cluster()
        self._batches: dict[str, Batch] = {}
        self._surveys: dict[str, Survey] = {}
        self._first_seen: dict[str, float] = {}

    def is_here(self, run: Run) -> bool:
        job, cluster = run.order.job, self.cluster
        return bool(job and (job.context, job.namespace) == (cluster.context, cluster.namespace))

    def _batch_of(self, run: Run) -> Batch:
        assert run.order.job
        return self._batches.setdefault(run.order.id, Batch(self.target.kubectl, run.order.job.name))

    def _mutex(self, order: str) -> AbstractContextManager[None]:
        """The runs of one order share their objects, and so they share a lock."""
        return self.records.mutex(f"order.{order}", "these runs")

    def _of_order(self, order: str) -> list[Run]:
        return [run for run in self.records.all() if run.order.id == order]

    def submit(self, ask: Ask, request: RunRequest, *, locked: bool, earlier: Run | None = None) -> list[Run]:
        submission, order = Submission(self.workspace, ask, request, earlier), os.urandom(3).hex()
        with scratch_folder("run") as folder:
            with box_mutex(self.workspace):
                project, build = self.set_ups.get(request.trial) or lock_and_build(self.target, ask, locked=locked)
                require_nothing_hidden(project, submission.parcel)
                spec = self.target.spec(found := self.target.find(), build, project)
                with self._own_box(found, spec) as box, (folder / "setup.tar").open("wb") as file:
                    logins, on_a_copy = keys.logins_in(box), box.within(*box.command("job.on-a-copy"))
                    submission.decide_project_trust(project, logins)
                    require_model(self.target, project, logins, lambda: nullcontext(on_a_copy), submission.request)
                    with box.stream(*box.command("job.pack-setup")) as setup:
                        shutil.copyfileobj(setup.stdout, file)
            sources = write_parcel(submission.parcel, folder / "pack", self.records, earlier)
            name = f"{found.name}-run{order}"
            job = Job(
                cluster=self.cluster.name, context=self.cluster.context, namespace=self.cluster.namespace, name=name
            )
            with self._mutex(order):
                ended = self.records.get(earlier.name) if earlier else None
                runs = submission.queue(order, engine="", job=job)
                first = task_of(runs[0], project, submission.repository, spec.git, sources)
                tasks = [first._replace(branch=run.branch, prompt=run.prompt) for run in runs]
                passed, filed = keys_of(project).for_box()
                with self._withdrawn_on_failure(runs, ended) as batch:
                    log.info("Submitting the Job %s", name)
                    batch.submit(spec, filed | passed, tasks, [folder / "setup.tar", folder / "pack"], request.jobs)
        return runs

    @contextmanager
    def rehearsal(self, set_up: SetUp) -> Iterator[Subject]:
        """The image is on the local engine, so the copy comes here."""
        project, build = set_up
        spec = self.target.spec(found := self.target.find(), build, project)
        with on_an_empty_home(build.id, project) as subject:
            with self._own_box(found, spec) as box, box.stream(*box.command("job.pack-setup")) as setup:
                subject.exec.run("tar", "-xf-", "-C", BOX_HOME, stdin=setup.stdout, timeout=LONG)
            sessions.converge(subject.exec)
            yield subject

    @contextmanager
    def _own_box(self, found: BoxResources, spec: PodSpec) -> Iterator[Exec]:
        """Yields a pod with the home of the user's box, which is empty if they have no box on this cluster."""
        if not found.running:
            if found.stateful_set:
                found.require_running()
            with helper(found, spec) as box:
                yield box
            return
        yield found.exec

    @contextmanager
    def _withdrawn_on_failure(self, runs: list[Run], ended: Run | None) -> Iterator[Batch]:
        """`ended` is the record of a run before it was carried on."""
        try:
            yield (batch := self._batch_of(runs[0]))
        except (PiboxError, KeyboardInterrupt):
            with suppress(PiboxError):  # then the records stay, and the next `pibox runs` cleans up
                batch.remove()
                if ended:
                    self.records.save(ended)
                for run in [] if ended else runs:
                    self.records.remove(run)
            raise

    def listed(self) -> list[Run]:
        current: dict[str, Run] = {}
        for order in {run.order.id for run in self.records.all() if not run.is_settled and self.is_here(run)}:
            try:
                current |= {run.name: run for run in self._refresh(order)}
            except StepFailed as error:  # the other orders can still be fetched
                log.warning("Some runs could not be asked how they are doing. %s %s", error.message, error.hint)
        return [current.get(run.name, run) for run in self.records.all()]

    def _refresh(self, order: str) -> list[Run]:
        """Fetches the work that is ready. The order's objects are removed with its last run."""
        with self._mutex(order):
            recorded = self._of_order(order)
            if not (runs := [run for run in recorded if not run.is_settled]):
                return recorded
            batch, all_fetched = self._batch_of(runs[0]), self.records.folder / f"order.{order}.fetched"
            updated = [(run, True) for run in runs]
            if not all_fetched.exists():  # otherwise the removal was interrupted, and the depot may be gone
                survey = self._surveys[order] = batch.survey()
                updated = [self._updated(run, batch, survey) for run in runs]
            if all(is_done for _, is_done in updated):
                all_fetched.touch()
                batch.remove()
            current = {
                run.name: self.records.save(run, is_settled=True) if is_done else run for run, is_done in updated
            }
            all_fetched.unlink(missing_ok=True)
            return [current.get(run.name, run) for run in recorded]

    def _updated(self, run: Run, batch: Batch, survey: Survey) -> tuple[Run, bool]:
        """Returns the run, and whether nothing is left to fetch."""
        pods, is_stopped = survey.pods.get(run.index, []), self.records.stop_file(run).exists()
        if run.is_collected:
            return run, True
        pod, ending = survey.active(run.index), _ending_of(pods)
        if is_stopped and not (pod and "running" in pod.state_of(DELIVER)):
            ending, is_over = ("stopped", STOPPED), True
        else:
            is_over = run.index in survey.results or survey.is_given_up(run.index) or not survey.has_depot
        if is_over and run.index in (*survey.results, *survey.delivered):
            launched = run.model_copy(update={"launched": run.launched or run.created})
            source = delivery.WorkSource(partial(batch.result, run.index))
            run, is_done = delivery.fetch(self.workspace, self.records, launched, source, *ending)
            return self.records.save(
                run, state=run.progress.state, reason=run.progress.reason
            ) if is_done else run, is_done
        if is_over and is_stopped:
            reason = f"{STOPPED} Its pod delivered no work." if run.index in survey.attempts else STOPPED_EARLY
            return self.records.save(run, state="stopped", reason=reason), True
        if is_over:
            return self.records.save(run, state="failed", reason=_why_lost(survey, pods)), True
        if pod and pod.is_overdue:
            return run.model_copy(update={"reason": _on_a_dead_node(pod, self.cluster)}), False
        if pod and "terminated" in pod.state_of(BOX) and "running" in pod.state_of(DELIVER):
            command = kubectl_advice(self.cluster, "logs", pod.name, "-c", DELIVER)
            reason = f"It is sending its work to the depot. If that lasts, see: {command}"
            return run.model_copy(update={"state": "running", "reason": reason}), False
        if not (pod and (began := pod.state_of(BOX).get("running"))):
            stage = stage_of(pod, self.cluster.name)
            reason = f"Its pod {stage.step}. {stage.reason}" if stage.reason and not run.launched else ""
            return run.model_copy(update={"reason": reason}), False
        if not run.launched:
            run = self.records.save(
                run, state="running", launched=datetime.fromisoformat(began["startedAt"]).timestamp()
            )
        seconds = run.progress.seconds + max(0, time.time() - (run.launched or 0))
        return run.model_copy(update={"progress": run.progress.model_copy(update={"seconds": seconds})}), False

    def attend(self, runs: Sequence[Run], *, detach: bool = False) -> None:
        states, orders = {run.name: run.state for run in runs}, {run.order.id for run in runs}
        patience: dict[str, StartDeadline] = {}
        if len(runs) == 1 and not detach:
            threading.Thread(target=self._show_agent, args=[runs[0]], daemon=True).start()
        while orders:
            for order in [*orders]:
                current = self._refresh_patiently(order)
                for run in (run for run in current if states.get(run.name, run.state) != run.state):
                    current_run.set(run.name)
                    state_log.info("%s", run.state)
                    states[run.name] = run.state
                if detach or all(run.has_ended for run in current):
                    orders.remove(order)
                else:
                    self._require_progress(current, patience)
            time.sleep(POLL_TIME if orders else 0)

    def _refresh_patiently(self, order: str) -> list[Run]:
        """A wait of hours must outlast a moment in which the cluster does not answer."""
        deadline, has_warned = time.monotonic() + self.cluster.start_timeout, False
        while True:
            try:
                return self._refresh(order)
            except PiboxError as error:
                if error.code not in ("cluster", "cluster-unreachable") or time.monotonic() > deadline:
                    raise
                if not has_warned:
                    log.warning("%s Trying again.", error.message)
                has_warned = True
                time.sleep(3 * POLL_TIME)

    def _require_progress(self, runs: list[Run], patience: dict[str, StartDeadline]) -> None:
        """A pod may wait for as long as another of its order is at work, and will then make room."""
        order, batch, waiting = runs[0].order.id, self._batch_of(runs[0]), [run for run in runs if not run.has_ended]
        active = [pod for run in waiting if (pod := self._surveys[order].active(run.index))]
        # The time limit starts again when a run or a phase has ended.
        step = f"{order} {len(waiting)} {sum(self._surveys[order].attempts.values())}"
        is_between_pods = not active and self._surveys[order].attempts
        if is_between_pods and time.monotonic() < self._first_seen.setdefault(step, time.monotonic()) + LONGEST_BACKOFF:
            return
        if active and all(pod.is_overdue for pod in active):
            raise StepFailed("pod-start", _on_a_dead_node(active[0], self.cluster))
        if any(pod.is_ending or "running" in pod.state_of(DELIVER) for pod in active):
            patience.pop(step, None)
            return
        try:
            patience.setdefault(step, StartDeadline(batch.kubectl, batch.name)).check(furthest(active))
        except StepFailed as error:
            error.hint = f"The runs stay on the cluster, and start when they can. {error.hint}".strip()
            raise

    def _show_agent(self, run: Run) -> None:
        with suppress(PiboxError):
            self.show_live_log(run, lambda line: agent_log.info("%s", line), follow=True)

    def say(self, run: Run, message: str) -> bool:
        batch = self._batch_of(run)
        with suppress(StepFailed):  # the pod may just be ending
            if (pod := batch.look().active(run.index)) and pod.is_running:
                text = message.encode("utf-8", "replace").decode()
                return batch.kubectl.exec_in(pod.name, BOX).call("run.say", message=text) is True
        return False

    def show_live_log(self, run: Run, show: Callable[[str], None], *, follow: bool) -> bool:
        """With `follow`, it goes from each of the run's pods to the next."""
        batch, shown = self._batch_of(self.require_here(run)), set[str]()
        while not (survey := batch.look()).is_given_up(run.index):
            if (pod := survey.active(run.index)) and pod.is_running and pod.name not in shown:
                shown.add(pod.name)
                self._show_log_of(batch, pod, show, follow=follow)
            if not follow:
                break
            time.sleep(POLL_TIME)
        return bool(shown)

    @staticmethod
    def _show_log_of(batch: Batch, pod: Pod, show: Callable[[str], None], *, follow: bool) -> None:
        box = batch.kubectl.exec_in(pod.name, BOX)
        with box.stream(*box.command("run.log", *(["follow"] if follow else [])), timeout=None, check=False) as client:
            show_lines(client.stdout, show)

    def refresh(self, run: Run) -> Run | None:
        return next((each for each in self._refresh(run.order.id) if each.name == run.name), None)

    def stop(self, runs: Sequence[Run]) -> list[Run]:
        for order in {run.order.id for run in runs if not run.is_settled}:
            going = [run for run in runs if run.order.id == order and not run.has_ended]
            self._halt(going)
            self._refresh(order)
        return [self.records.require(run.name) for run in runs]

    def _halt(self, runs: Sequence[Run]) -> None:
        if runs and (batch := self._batch_of(runs[0])).look().has_depot:
            batch.withhold(indexes := [run.index for run in runs])
            for run in runs:  # only now is it certain that none of them begins
                self.records.stop_file(run).touch()
            batch.end(indexes)

    def discard(self, runs: Sequence[Run]) -> list[str | None]:
        commits, names = dict[str, str | None](), {run.name for run in runs}
        for order in {run.order.id for run in runs}:
            with self._mutex(order):
                unsettled = [run for run in self._of_order(order) if not run.is_settled]
                chosen = [run for run in self._of_order(order) if run.name in names]
                commits |= {run.name: self.delete_branch(run) for run in chosen}
                if unsettled and all(run.name in names for run in unsettled):
                    self._batch_of(unsettled[0]).remove()
                else:
                    self._halt([run for run in chosen if not run.has_ended])
                for run in chosen:
                    self.records.remove(run)
        return [commits.get(run.name) for run in runs]


def _ending_of(pods: list[Pod]) -> tuple[Ending, str]:
    """Returns why a run that has delivered its work did not come to its own end."""
    pod = next((pod for pod in reversed(pods) if pod.has_begun), None)
    if not pod or pod.is_ending:
        return "stopped", DELETED
    if pod.status.get("reason") == "DeadlineExceeded":
        return "timeout", OVERRAN
    return "failed", why_ended(pod) or RUNNER_GONE


def _on_a_dead_node(pod: Pod, cluster: Cluster) -> str:
    node, command = pod.content["spec"].get("nodeName"), kubectl_advice(cluster, "delete", "pod", pod.name, "--force")
    return f"A run's pod does not end, so the node {node} may be down. To have that run start again, run: {command}"


def _why_lost(survey: Survey, pods: list[Pod]) -> str:
    if not (survey.job and survey.has_depot):
        return "It is no longer on the cluster. Its Job was deleted, or `pibox run` was killed while it submitted that."
    return f"None of its pods delivered a result. {why_ended(pods[-1]) if pods else 'They were deleted.'}".strip()
