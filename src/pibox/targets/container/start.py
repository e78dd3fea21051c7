"""Brings a box up, with all that runs beside it."""

import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from enum import Enum, auto

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.process import show_lines
from pibox.image.build import BuiltImage, build
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.system import terminal
from pibox.system.exec import Exec
from pibox.targets import sessions, up_cache
from pibox.targets.box import guard_report, seal
from pibox.targets.box.keys import Keys
from pibox.targets.box.on_create import RUN, TIME_LIMIT, pending
from pibox.targets.box.seal import keys_of
from pibox.targets.container import (
    confinement,
    gateway,
    gateway_files,
    instance,
    keeper,
    lookup,
    ports,
    relay,
    replacement,
    service_start,
    ssh,
)
from pibox.targets.container.box import Box, missing_mounts, warn_of_unhidden_paths
from pibox.targets.container.gateway import Gateway, open_gateway
from pibox.targets.container.instance import RunningBox, session_in
from pibox.targets.container.lookup import existing_box, find_box, similar_box, work_in
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.ssh import host_obstacle, prepare

log = logging.getLogger(__name__)


def start(spec: BoxSpec, *, force: bool) -> RunningBox:
    """Brings the box and its helper containers in line with the spec. `force` replaces a box even if it is busy."""
    project, workspace = spec.project, spec.project.workspace
    up_cache.invalidate(workspace)
    ssh, old = prepare(project), find_box(workspace)
    lookup.require_not_lost(workspace, old)
    replacement.remove_successor(workspace)
    config, keys = seal.box_config(project), keys_of(project)
    wanted = Gateway(project, spec.image.id) if config.seal else None
    if wanted:
        gateway_files.require_usable(config, seal.gateway_keys(project))
    guard_report.send_approvals(workspace)
    if old and old.running and not force:
        guard_report.require_not_paused(workspace)
    if old and old.label("ssh") and project.ssh.keys != "agent":  # the agent is taken away, even from a busy box
        relay.remove(spec.engine, workspace.name, [relay.AGENT])
    running = _start(spec, old, force)
    wanted = wanted if gateway.is_for(project, running.box) else None
    notes = [*ssh.notes, *spec.mount_plan.notes, *confinement.try_other_spellings(spec.mount_plan, running.box)]
    notes += spec.git.notes
    if old and old.id == running.box.id:
        instance.update_git_settings(running.box, spec.git_for(running.box).variables)
    with ThreadPoolExecutor(2) as meanwhile:
        keeping = meanwhile.submit(copy_context().run, keeper.ensure, spec, running.box)
        connecting = meanwhile.submit(copy_context().run, ports.connect, project, running.box)
        unset_keys, absent_logins = open_gateway(wanted, running.box) if wanted else ([], [])
    notes += unset_keys
    helpers, ports_in_use = connecting.result()
    helpers += keeping.result()
    running = running._replace(lacks_checkpoints=spec.has_checkpoints and not running.box.has_checkpoints)
    if project.ssh.keys == "agent":
        helpers.append(f"{workspace.name}-{relay.AGENT}")
    if wanted:
        helpers.append(wanted.name)
    if seal.login_providers(config):
        helpers.append(f"{workspace.name}-{relay.LOGINS}")
    if obstacle := host_obstacle(project, running.box):
        notes.append(f"ssh: {obstacle}")
    if doubt := ports.host_network_doubt(project, running.box):
        notes.append(doubt)
    passing_notes, problems = [*absent_logins, *confinement.other_boxes(spec.mount_plan)], ssh.problems
    # All boxes of a workspace ask for the same ports, so a named box is expected to go without them.
    (passing_notes if workspace.box else problems).extend(ports_in_use)
    failed_services = service_start.bring_up(spec, running.box, is_stale=running.stale)
    problems += failed_services
    if not (running.stale or failed_services):
        problems += run_pending(project, running.box)
    services = service_start.after_start(project, running.box, has_failed=bool(failed_services))
    if services and running.box.network == "host":
        notes.append('With network = "host", the services listen on the machine\'s own ports and addresses.')
    if spec.mount_plan.repository.is_there:
        running = running._replace(git_obstacles=instance.git_obstacles_in(running.box))
    running = running._replace(
        project=project, keys=keys, notes=notes + passing_notes, problems=problems, services=services
    )
    if not (running.stale or problems or passing_notes):
        instance.remember(running, helpers)
    return running


class Action(Enum):
    CONVERGE = auto()
    RESUME = auto()
    KEEP_BUSY = auto()
    REPLACE = auto()


def decide(state: str, *, is_current: bool, is_busy: bool, force: bool) -> Action:
    """Returns what `up` does with a box in this state."""
    if force or state == "absent":
        return Action.REPLACE
    if is_current:
        return Action.CONVERGE if state == "running" else Action.RESUME
    return Action.KEEP_BUSY if is_busy else Action.REPLACE


def _start(spec: BoxSpec, box: Box | None, force: bool) -> RunningBox:
    workspace = spec.project.workspace
    if box and not force:
        confinement.require_not_dropped(workspace, box)
        if box.state == "paused" and work_in(box):  # it is kept, whether or not it is out of date
            _require_confined(spec, box)
            replacement.resume(box)
            box = existing_box(workspace)
    if box:
        warn_of_unhidden_paths(box)
    elif workspace.box and not workspace.is_run:
        log.info("Creating the box %s on %s", workspace.box, workspace.folder)
        if near := similar_box(workspace):
            log.info("If you meant the box %s, remove this new one with: %s", near, advise("down"))
    is_current = bool(box and not force and spec.describes(box))
    work = work_in(box) if box and not force and not is_current else []
    action = decide(box.state if box else "absent", is_current=is_current, is_busy=bool(work), force=force)
    if box and action is Action.CONVERGE:
        return RunningBox(workspace, box, tag=spec.image.tag, report=sessions.converge(box.as_user))
    if box and action is Action.KEEP_BUSY:
        _withdraw_access(spec, box, work[0])
        sessions.warn_of_busy_box(work[0])
        return RunningBox(workspace, box, report=sessions.converge(box.as_user), stale=True)
    if box and box.update and box.image_id == spec.image.id and spec.image.tag != box.label("tag"):
        spec = replace(spec, image=_real_image(spec))
    lost_before = bool(box and missing_mounts(box))
    report = replacement.resume(box) if box and action is Action.RESUME else replacement.replace_box(spec, box)
    started = existing_box(workspace)
    confinement.require_mounts_kept(workspace, started, lost_before=lost_before)
    return RunningBox(workspace, started, tag=spec.image.tag, report=report)


def _real_image(spec: BoxSpec) -> BuiltImage:
    """The box has stood in for an image that was never built, and has just stopped or changed."""
    lock = current_lock(spec.project)
    assert lock
    return build(spec.project, lock)


def _require_confined(spec: BoxSpec, box: Box) -> None:
    try:
        confinement.require_confined(spec, box)
    except StepFailed:
        service_start.withdraw(box)
        raise


def _withdraw_access(spec: BoxSpec, box: Box, work: str) -> None:
    """Takes from a busy box what the config no longer gives it, and refuses the box if only a new container can."""
    project = spec.project
    if box.label("ssh") not in ("", spec.sharing.ssh):
        ssh.end_connections(box)
        service_start.withdraw(box, only_of_box_image=True)
    try:
        _require_confined(spec, box)
    except StepFailed as error:
        error.message += f" It is busy with `{work[:80]}`."
        ports.connect(project, box)  # what already runs in the box still loses its ports and its allowed hosts
        if gateway.is_for(project, box):
            open_gateway(Gateway(project, spec.image.id), box)
        raise


def run_pending(project: ApprovedProject, box: Box) -> list[str]:
    """Runs the pending commands in order. It stops at the first failure, and returns that as a problem."""
    for mark, command in pending(project, box.as_user).items():
        log.info("on_create: %s", command)
        if status := _run(project, box, ["sh", "-c", RUN, "sh", command, mark]):
            ending = f"did not finish in {TIME_LIMIT} s" if status == 124 else f"exited with status {status}"
            again = f" The next pibox command, such as `{advise('up')}`, tries it again and shows its output."
            return [f"on_create: `{command}` {ending}.{'' if project.workspace.is_run else again}"]
    return []


def _run(project: ApprovedProject, box: Box, command: list[str]) -> int:
    with (
        session_in(box, project.workspace.folder, command, Keys(), on_terminal=False) as session,
        terminal.ending_with_us(session) as ended_by_itself,
    ):
        # In its own session, because after Ctrl-C the client would exit with 0, as if the command had succeeded.
        place = Exec(box.engine.machine, own_session=True, stop_signal=signal.SIGKILL)
        with place.stream(*session.command, merged=True, timeout=None, check=False) as client:
            show_lines(client.stdout, lambda line: log.info("  %s", line.rstrip()))
            status = client.wait()
        if status >= 0:
            ended_by_itself()
    return status
