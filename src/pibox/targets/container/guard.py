"""Starts and removes the guard, whose code is in pibox_entry.guard.

Each container that can write a folder of the host joins the guard's process namespace. So it cannot start without
the guard, and cannot outlive it, whether pibox or `docker start` starts it.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pibox.core.errors import StepFailed
from pibox.core.inputs import digest_of
from pibox.image.tools import tools_image, tools_tag, trusted_base
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace, covered_by
from pibox.system.engine import Engine, labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box import git, guard_report
from pibox.targets.box.mounts import MountPlan, make_empties
from pibox.targets.container import box
from pibox.targets.container.box import Box
from pibox_entry.guard.plan import EMPTIES, FOR_THE_BOX, IN_THE_BOX, OWN, READY, SHARED, UNDO, Plan
from pibox_entry.protocol import PROGRAM
from pibox_entry.snapshots.scope import outermost

CAPABILITIES = ("DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
TO_HIDE_AGAIN = ("SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE")  # for a mount in the box's own namespace
START_TIME = 600  # it first lists the workspace's folders
STOP_TIME = 600  # it ends with the last process of the box. When the engine shuts down, that may be a slow service


def is_needed(workspace: Workspace, granted: Sequence[Mount]) -> bool:
    """Only a run can do without, because its workspace is a volume."""
    return not workspace.is_run or bool(_writable(granted))


def _writable(granted: Sequence[Mount]) -> list[Mount]:
    return [each for each in granted if each.type == "bind" and not each.read_only and not covered_by(each.source)]


def _wanted(project: ApprovedProject, mount_plan: MountPlan, granted: Sequence[Mount], state: Path) -> ContainerSpec:
    """The guard sees the workspace as the box does, so a hidden file is hidden from it too."""
    workspace = project.workspace
    view = [each for each in mount_plan.mounts() if each.type == "bind"]
    in_the_box = {each.source: each.target for each in (*_writable(granted), *view) if not each.read_only}
    roots = {path: in_the_box[path] for path in outermost(list(in_the_box))}
    view += [Mount("bind", path, path) for path in roots if path not in {each.target for each in view}]
    configs = [] if workspace.remote else git.config_files(workspace.root)
    inside = [file for file in configs if any(file.startswith(f"{root}/") for root in roots)]
    plan = Plan(str(workspace.folder), roots, inside, list(mount_plan.hidden), *project.engine.ids)
    mounts = [Mount("bind", str(state), OWN), Mount("bind", str(guard_report.approvals_of(workspace)), SHARED, True)]
    if plan.hidden:
        mounts.append(Mount("bind", make_empties(workspace), EMPTIES, read_only=True))
    return ContainerSpec(
        tools_tag(project, trusted_base(project)),
        ["guard.watch", json.dumps(plan)],
        entrypoint=PROGRAM,
        mounts=[*view, *mounts],
        capabilities=[*CAPABILITIES, *(TO_HIDE_AGAIN if plan.hidden else ())],
        read_only=True,
        extra=[
            *("--no-healthcheck", f"--stop-timeout={STOP_TIME}", *spec.LIMITED_LOG),
            *(["--security-opt=apparmor=unconfined"] if plan.hidden else []),  # the engine's profile forbids any mount
        ],
    )


def ensure(project: ApprovedProject, mount_plan: MountPlan, granted: Sequence[Mount]) -> str:
    """Returns the id of a guard that runs. The one of the box that is being replaced is kept if it still fits."""
    workspace = project.workspace
    wanted = _wanted(project, mount_plan, granted, guard_report.folder_of(workspace))
    folders = [
        project.machine.watched_identity(each.source)
        for each in wanted.mounts
        if not each.read_only and each.target != OWN
    ]
    digest = digest_of(wanted.image, wanted.command, wanted.mounts, folders)
    for found in _of_box(project.engine, workspace.name):
        if (
            found.running
            and found.labels.get(labels.DIGEST) == digest
            and not box.missing_mounts(found, workspace.folder)
        ):
            return found.id
    marks = {labels.GUARD: workspace.name, labels.DIGEST: digest}
    name = f"{workspace.name}-guard-{os.urandom(2).hex()}"
    return _launch(project, replace(wanted, name=name, labels=marks), guard_report.folder_of(workspace))


def _launch(project: ApprovedProject, wanted: ContainerSpec, state: Path) -> str:
    wanted = replace(wanted, image=tools_image(project))
    folders = [str(state / FOR_THE_BOX), str(guard_report.approvals_of(project.workspace) / UNDO)]
    project.machine.run(["sh", "-c", 'umask 077; mkdir -p -- "$@"', "sh", *folders], timeout=60)
    _wait_until_ready(project.engine, container_id := spec.launch(project.engine, wanted).text)
    return container_id


def _wait_until_ready(engine: Engine, container_id: str) -> None:
    """Whatever the guard finds until then is the user's own."""
    wait_until_ready(engine, container_id, "guard", "The guard, which keeps the agent's git settings off your machine,")


def wait_until_ready(engine: Engine, container_id: str, code: str, subject: str) -> None:
    script = f"until [ -e {READY} ]; do sleep 0.01; done"
    if engine.run("exec", container_id, "sh", "-c", script, timeout=START_TIME, check=False).status:
        engine.require()
        output = engine.run("logs", "--tail=3", container_id, check=False).stderr_tail
        hint = "Raise the sysctl fs.inotify.max_user_instances, or stop some containers."
        raise StepFailed(code, f"{subject} did not start: {output}", hint if "open files" in output else "")


def joined(container: ContainerSpec, guard_id: str, state: Path) -> ContainerSpec:
    """Puts a container under a guard. It also gets the settings that the guard keeps from the host."""
    settings = Mount("bind", str(state / FOR_THE_BOX), IN_THE_BOX, read_only=True)
    return replace(container, processes_of=guard_id, mounts=[*container.mounts, settings]) if guard_id else container


def is_lost(box: Box) -> bool:
    return bool(box.label("guard-id")) and not box.engine.api.container(box.label("guard-id"))


def start_again(box: Box) -> None:
    """Call this before a stopped box starts."""
    if (
        found := box.engine.api.container(box.label("guard-id")) if box.label("guard-id") else None
    ) and not found.running:
        box.engine.api.start(found.id)
        _wait_until_ready(box.engine, found.id)


@contextmanager
def over(project: ApprovedProject, mount_plan: MountPlan, container: ContainerSpec) -> Iterator[ContainerSpec]:
    """Yields a short-lived container's description, under a guard of its own."""
    state = guard_report.folder_of(project.workspace) / "rehearsal"
    with owned.throwaway(project.engine, "guard", _wanted(project, mount_plan, [], state)) as named:
        guard_id = _launch(project, named, state)
        try:
            yield joined(container, guard_id, state)
        finally:
            if found := project.engine.api.container(guard_id):
                project.engine.api.stop(found)


def _of_box(engine: Engine, box: str) -> list[Box]:
    return [Box(*each) for each in engine.api.containers(label=f"{labels.GUARD}={box}")]


def is_running(workspace: Workspace) -> bool:
    return any(
        each.running and labels.SNAPSHOTS not in each.labels for each in _of_box(workspace.engine, workspace.name)
    )


def remove_unused(engine: Engine, box: str) -> None:
    """Call this once the box and its services have been removed or replaced. A keeper goes with its guard."""
    current = owned.container(engine, labels.WORKSPACE, box)
    used = current and Box(*current).label("guard-id")
    for found in (each for each in _of_box(engine, box) if not (used and used in (each.id, each.label("guard-id")))):
        engine.api.stop(found)  # so that it looks a last time
        owned.remove_container(engine, labels.GUARD, found.name)
