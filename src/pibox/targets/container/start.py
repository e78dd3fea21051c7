"""Brings a box up, with all that runs beside it."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from enum import Enum, auto

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.targets import sessions, up_cache
from pibox.targets.container import confinement, guard_report, instance, keeper, on_create, replacement, worktree
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.instance import RunningBox
from pibox.targets.container.lookup import existing_box, find_box, similar_box
from pibox.targets.container.mounts import dropped_mounts, git_in_box, workspace_mounts
from pibox.targets.container.network import gateway_files, outside, ports, relay, sealing
from pibox.targets.container.network.gateway import Gateway
from pibox.targets.container.network.upstreams import upstreams_of
from pibox.targets.container.processes import work_in
from pibox.targets.container.services import starting, states
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.ssh import ssh_setup

log = logging.getLogger(__name__)


def keys_of(project: ApprovedProject) -> Keys:
    config = project.config
    file = str(project.real_path(project.host_path(config.box.env_file))) if config.box.env_file else None
    replaced = [name for each in upstreams_of(config) for name in each.variables]
    return Keys(config.box.pass_env, file, outside.secret_variables(config), replaced)


def start(spec: BoxSpec, *, force: bool) -> RunningBox:
    """Brings the box and its helper containers in line with the spec. `force` replaces a box even if it is busy."""
    project, workspace = spec.project, spec.project.workspace
    up_cache.invalidate(workspace)
    ssh, old = ssh_setup.prepare(project), find_box(workspace)
    worktree.require_not_lost(workspace, old)
    replacement.remove_successor(workspace)
    gateway, keys = Gateway(project, spec.image.id) if project.config.seal else None, keys_of(project)
    if gateway:
        gateway_files.require_usable(project.config, keys.for_gateway())
    guard_report.send_approvals(workspace)
    if old and old.running and not force:
        guard_report.require_not_paused(workspace)
    if old and old.label("ssh") and project.ssh.keys != "agent":  # the agent is taken away, even from a busy box
        relay.remove(spec.engine, workspace.name, [relay.AGENT])
    running = _start(spec, old, force)
    notes = [*ssh.notes, *spec.mount_plan.notes, *confinement.try_other_spellings(spec.mount_plan, running.box)]
    notes += spec.git.notes
    if old and old.id == running.box.id:
        git_in_box.update(running.box, spec.git_for(running.box).variables)
    with ThreadPoolExecutor(2) as meanwhile:
        keeping = meanwhile.submit(copy_context().run, keeper.ensure, spec, running.box)
        connecting = meanwhile.submit(copy_context().run, ports.connect, project, running.box)
        unset_keys, absent_logins = sealing.open_gateway(gateway, running.box, keys) if gateway else ([], [])
    notes += unset_keys
    helpers, ports_in_use = connecting.result()
    helpers += keeping.result()
    running = running._replace(lacks_checkpoints=spec.has_checkpoints and not running.box.has_checkpoints)
    if project.ssh.keys == "agent":
        helpers.append(f"{workspace.name}-{relay.AGENT}")
    if gateway:
        helpers.append(gateway.name)
    if outside.login_providers(project.config):
        helpers.append(f"{workspace.name}-{relay.LOGINS}")
    if obstacle := ssh_setup.host_obstacle(project, running.box):
        notes.append(f"ssh: {obstacle}")
    if doubt := ports.host_network_doubt(project, running.box):
        notes.append(doubt)
    passing_notes, problems = [*absent_logins, *confinement.other_boxes(spec.mount_plan)], ssh.problems
    # All boxes of a workspace ask for the same ports, so a named box is expected to go without them.
    (passing_notes if workspace.box else problems).extend(ports_in_use)
    failed_services = starting.bring_up(spec, running.box, is_stale=running.stale)
    problems += failed_services
    if not (running.stale or failed_services):
        problems += on_create.run_pending(project, running.box)
    services = states.after_start(project, running.box, has_failed=bool(failed_services))
    if services and running.box.network == "host":
        notes.append('With network = "host", the services listen on the machine\'s own ports and addresses.')
    if spec.mount_plan.repository.is_there:
        running = running._replace(git_obstacles=git_in_box.obstacles(running.box))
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
        dropped_mounts.require_not_dropped(workspace, box)
        if box.state == "paused" and work_in(box):  # it is kept, whether or not it is out of date
            _require_confined(spec, box)
            replacement.resume(box)
            box = existing_box(workspace)
    if box:
        workspace_mounts.warn_of_unhidden_paths(box)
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
    lost_before = bool(box and workspace_mounts.missing_mounts(box))
    report = replacement.resume(box) if box and action is Action.RESUME else replacement.replace_box(spec, box)
    started = existing_box(workspace)
    dropped_mounts.require_kept(workspace, started, lost_before=lost_before)
    return RunningBox(workspace, started, tag=spec.image.tag, report=report)


def _require_confined(spec: BoxSpec, box: Box) -> None:
    try:
        confinement.require_confined(spec, box)
    except StepFailed:
        starting.withdraw(box)
        raise


def _withdraw_access(spec: BoxSpec, box: Box, work: str) -> None:
    """Takes from a busy box what the config no longer gives it, and refuses the box if only a new container can."""
    project = spec.project
    if box.label("ssh") not in ("", spec.sharing.ssh):
        ssh_setup.end_connections(box)
        starting.withdraw(box, only_of_box_image=True)
    try:
        _require_confined(spec, box)
    except StepFailed as error:
        error.message += f" It is busy with `{work[:80]}`."
        ports.connect(project, box)  # what already runs in the box still loses its ports and its allowed hosts
        if project.config.seal and box.label("seal"):
            sealing.open_gateway(Gateway(project, spec.image.id), box, keys_of(project))
        raise
