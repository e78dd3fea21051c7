"""Brings a box up in its pod."""

import hashlib
import json
import logging
import socket
import time
from contextlib import suppress
from pathlib import Path

from pibox.core import effects, inputs
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.files import scratch_folder
from pibox.core.paths import ENTER
from pibox.core.process import LINE_LIMIT
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.exec import Exec, OtherProtocol
from pibox.targets import sessions, up_cache
from pibox.targets.box import on_create
from pibox.targets.box.git import private_rule
from pibox.targets.box.repository import Repository
from pibox.targets.box.seal import keys_of
from pibox.targets.box.services import work_among
from pibox.targets.pod import instance
from pibox.targets.pod.helper import helper, remove_helper
from pibox.targets.pod.instance import RunningPod
from pibox.targets.pod.kubectl import BOX, REPOSITORY, SPEC, TRANSFER_TIME, WORKSPACE, Pod, annotation, labels_of
from pibox.targets.pod.lookup import BoxResources, point_to_similar
from pibox.targets.pod.spec import (
    CREATION_ENDED,
    PodSpec,
    box_objects,
    claim_name,
    claimed_volumes,
    creation_command,
    spec_digest,
    unless_restricted,
)
from pibox.targets.pod.waiting import wait_for
from pibox.targets.protocol import Report
from pibox_entry.ready import FOLDER, STARTED

log = logging.getLogger(__name__)

PROCESSES = "ps -eo pid=,ppid=,args= -ww; echo; sleep 0.5; ps -eo pid=,ppid=,args= -ww"
READY_TIME = 10
NO_SNAPSHOTS = "pibox takes no checkpoints in a pod, so `pibox undo` cannot take back what pi does there."
FOREIGN = f"Your commits are not copied, because {WORKSPACE} holds files that pibox did not put there."


def is_current(found: BoxResources, spec: PodSpec) -> bool:
    there = found.stateful_set
    return bool(there and there["spec"]["replicas"] == 1 and spec_digest(there) == spec_digest(box_objects(spec)[1]))


def work_in(found: BoxResources) -> list[str]:
    """Returns the commands that someone runs in the box. A probe comes and goes, so it looks twice."""
    if not found.running:
        return []
    listings = found.exec.run("sh", "-c", PROCESSES).text.split("\n\n")
    first, last = (work_among([line.split(None, 2) for line in each.splitlines()], "1") for each in listings)
    lasting = (command for pid, command in last.items() if pid in first and PROCESSES not in command)
    return [command.partition("/suspendable ")[2] or command for command in lasting]


def start(found: BoxResources, spec: PodSpec, *, force: bool) -> RunningPod:
    """`force` replaces the pod even if it is busy."""
    project, kubectl = spec.project, found.kubectl
    up_cache.invalidate(project.workspace)
    is_kept = is_current(found, spec) and not force
    work = [] if force else work_in(found)
    if stale := bool(work) and not is_kept:
        sessions.warn_of_busy_box(work[0])
    if is_kept or stale:
        pod = found.running or wait_for(kubectl, found.pod_name)
        box = kubectl.exec_in(pod.name, BOX)
        brought = bring_in(project, box, is_busy=bool(work))
        report = sessions.converge(box.within(ENTER, "-"))
        if not stale and on_create.pending(project, box):
            _show(box, ENTER, "-", *creation_command(spec))
    else:
        pod, brought = _replace(found, spec, force=force)
        box, brought = kubectl.exec_in(pod.name, BOX), brought.plus(notes=_notes(found, project))
        report = Report.of(json.loads(box.run(ENTER, "-", "cat", STARTED).stdout))
        if project.config.box.on_create:
            _show(kubectl.exec, "logs", pod.name, f"--container={BOX}", "--follow")
            box.run("flock", on_create.MARKS, "true", timeout=TRANSFER_TIME)  # a quiet stream may have been cut
    failed = [] if stale else list(on_create.pending(project, box).values())
    problems = [f"on_create: `{command}` failed. The next pibox command tries it again." for command in failed[:1]]
    running = RunningPod(
        project.workspace,
        kubectl,
        pod,
        _hand_over_keys(project, box),
        brought.plus(problems=problems),
        report,
        stale,
        project,
    )
    if not (stale or problems):
        if not (pod.is_ready or report.problems):
            _wait_until_ready(found)
        instance.remember(running)
    return running


def require_same_project(found: BoxResources, workspace: Workspace) -> None:
    """Two projects whose folders have the same name would otherwise take turns with one box."""
    theirs = _known_identity(found)
    if theirs and not found.kubectl.cluster.box and _identity(workspace) not in ("", theirs):
        key = f"clusters.{found.kubectl.cluster.name}.name"
        hint = f'Give this project a box of its own with {key} = "pibox-NAME". To use that box, set it to {found.name}.'
        raise StepFailed("name-taken", f"The box {found.name} holds another git repository.", hint, unchanged=True)


def _known_identity(found: BoxResources) -> str:
    return annotation(found.claims["workspace"], REPOSITORY) if "workspace" in found.claims else ""


def _identity(workspace: Workspace) -> str:
    repository = repository_of(workspace)
    return repository.first_commit() if repository else ""


def _replace(found: BoxResources, spec: PodSpec, *, force: bool) -> tuple[Pod, Report]:
    """A StatefulSet's claims and policy cannot be changed, so it is made anew. If that fails, the old one returns."""
    project, kubectl = spec.project, found.kubectl
    found.require_ours()
    if not found.claims:
        point_to_similar(found)
    brought = None
    if found.running:
        _require_admitted(found, spec)
        with suppress(OtherProtocol):  # a helper does it instead, once this pod is gone
            brought = _supply(project, found.exec, force=force)
    effects.report(Effect("the box", f"The box's claims are kept. To start it, run: {advise('up')}"))
    log.info("%s the pod %s", "Replacing" if found.stateful_set else "Starting", found.pod_name)
    if failure := found.remove_box():
        log.warning("%s %s", failure.message, failure.hint)
    try:
        if brought is not None:
            remove_helper(found)
        else:  # on_create and the services need the project's files as soon as they start
            with helper(found, spec, creating=spec.volumes) as box:
                brought = _supply(project, box, force=force)
        objects = box_objects(spec)
        kubectl.apply([*unless_restricted(kubectl, found.name, labels_of(found.name)), *objects])
        digest = spec_digest(objects[1])
        pod = wait_for(kubectl, found.pod_name, lambda pod: pod.is_running and annotation(pod.content, SPEC) == digest)
    except PiboxError:
        effects.report(Effect("the box", "", is_news=False))
        if found.running:
            with suppress(PiboxError):
                found.again().remove_box()
                found.put_back()
                effects.report(Effect("the box", "The previous box is being started again."))
        raise
    effects.report(Effect("the box", "The box is running.", is_news=False))
    if not _known_identity(found) and (identity := _identity(project.workspace)):
        kubectl.run("annotate", f"pvc/{claim_name('workspace', found.name)}", f"{REPOSITORY}={identity}")
    return pod, brought


def _require_admitted(found: BoxResources, spec: PodSpec) -> None:
    """A policy or a quota that is newer than the running pod would also keep that pod from coming back."""
    template = box_objects(spec)[1]["spec"]["template"]
    pod = template["spec"] | {"volumes": [*claimed_volumes(spec.volumes, found.name), *template["spec"]["volumes"]]}
    trial = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{found.name}-trial"}, "spec": pod}
    try:
        found.kubectl.create([trial], "--dry-run=server")
    except StepFailed as error:
        if "exceeded quota" not in error.detail:  # the running pod still counts
            error.hint = f"The running pod is kept. {error.hint}".strip()
            raise


def _supply(project: ApprovedProject, box: Exec, *, force: bool) -> Report:
    if force:
        box.run("sh", "-c", f"rm -f {on_create.MARKS}/*")
    return bring_in(project, box, is_busy=force)


def _notes(found: BoxResources, project: ApprovedProject) -> list[str]:
    box, cluster = project.config.box, found.kubectl.cluster
    notes = [NO_SNAPSHOTS] if box.snapshots else []
    if box.ports:
        ports = ",".join(map(str, box.ports))
        notes.append(f"A pod's ports are forwarded only while you run: {advise('forward', ports)}")
    if found.claims and found.name == project.workspace.name and not cluster.box:
        notes.append(
            "This box has the claims of `pibox export kubernetes`, whose name comes from this folder's path. To find "
            f'them from any folder, add this to [clusters.{cluster.name}] in pibox.local.toml: name = "{found.name}"'
        )
    return notes


def _show(place: Exec, *command: str) -> None:
    """Shows the output of on_create until it has ended. pibox's other lines in the pod's log are in the report."""
    with place.stream(*command, merged=True, timeout=None, check=False) as client:
        while (line := client.stdout.readline(LINE_LIMIT).decode("utf-8", "replace")) and CREATION_ENDED not in line:
            if line.startswith(on_create.STEP):
                log.info("%s", line.removeprefix("pibox: ").rstrip())
            elif not line.startswith(("pibox: ", "command terminated with exit code")):
                log.info("  %s", line.rstrip())


def _hand_over_keys(project: ApprovedProject, box: Exec) -> str:
    """kubectl has no way to give one command a variable, except as an argument. So values go to a file in memory."""
    keys = keys_of(project)
    for name in keys.pass_env:
        inputs.variable(name)
    if keys.env_file:
        inputs.watch(Path(keys.env_file))
    passed, filed = keys.for_box()
    clone = f"{socket.gethostname()} {project.workspace.state}"
    file = f"{FOLDER}/keys-{hashlib.sha256(clone.encode(errors='replace')).hexdigest()[:12]}"
    box.run("sh", "-c", 'umask 077; cat >"$0+" && mv "$0+" "$0"', file, stdin=terminal.exports(filed | passed) + b"\n")
    return file


def _wait_until_ready(found: BoxResources) -> None:
    """The cluster learns it only with the next probe."""
    deadline = time.monotonic() + READY_TIME
    wait_for(found.kubectl, found.pod_name, lambda pod: pod.is_ready or time.monotonic() > deadline)


def repository_of(workspace: Workspace) -> Repository | None:
    with suppress(BadInput):
        return Repository.of(workspace)
    return None


def bring_in(project: ApprovedProject, box: Exec, *, is_busy: bool) -> Report:
    """Fills an empty workspace with a clone of HEAD. Later commits follow, as far as they disturb no work."""
    repository = repository_of(project.workspace)
    branch = repository.branch() if repository else ""
    if repository:
        for file in (repository.own / "HEAD", repository.own / "logs/HEAD", repository.common / "refs/heads" / branch):
            inputs.watch(file)
    if not (repository and (commit := repository.commit_of("HEAD"))):
        return Report(
            notes=[f"Nothing is copied to {WORKSPACE}, as this folder is not a git repository with a commit."]
        )
    there = box.call("clone.look", folder=WORKSPACE)
    if there["is_foreign"]:
        return Report(notes=[f"{FOREIGN} To get a clone, move those files away, and run: {advise('recreate')}"])
    not_used = Report(notes=[f"The pod has your commit {commit[:8]} as pibox/yours. Merge it there, or check it out."])
    if there["brought"] == commit:
        return Report() if there["is_used"] else not_used
    log.info("Copying the commit %s to the pod", commit[:8])
    wanted = {
        "commit": commit,
        "branch": branch or "main",
        "origin": repository.origin(),
        "shallow": repository.own_lines("shallow"),
        "ignored": [*repository.own_lines("info/exclude"), *map(private_rule, project.config.box.private)],
        "may_merge": not is_busy,
    }
    with scratch_folder("clone") as folder:
        repository.pack(commit, folder / "pack", known=there["brought"] and repository.commit_of(there["brought"]))
        with (folder / "pack").open("rb") as pack:
            box.run(*box.command("clone.take", WORKSPACE), json.dumps(wanted), stdin=pack, timeout=TRANSFER_TIME)
    if not box.call("clone.look", folder=WORKSPACE)["is_used"]:
        return not_used
    return Report([f"check out {commit[:8]} in {WORKSPACE}"], repository.left_out_of_a_clone(commit, "The pod's clone"))
