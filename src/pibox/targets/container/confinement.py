"""Compares a running box with its config, and keeps commands out of one that is less confined."""

import json
import os
import time
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.files import write_atomically
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.box import mounts
from pibox.targets.box.keys import Keys
from pibox.targets.box.seal import configured_part
from pibox.targets.container import access, gateway, ports, relay, running_gateway, sidecars, ssh_bundle
from pibox.targets.container.box import Box, masks_of, missing_mounts, nested_mounts, without_mount
from pibox.targets.container.gateway import Gateway
from pibox.targets.container.lookup import boxes_on
from pibox.targets.container.sidecars import State
from pibox.targets.container.spec import BoxSpec

OTHER_VERSION = "Another version of pibox has started this box."
SETTLING_TIME = 2.5  # reports have the mounts go after about a second
REMEDY = (
    "Docker Desktop does this with Docker VMM. In its Settings > General > Virtual Machine Options, choose "
    "Apple Virtualization framework."
)


def try_other_spellings(mount_plan: mounts.MountPlan, box: Box) -> list[str]:
    """Refuses a box that can read a hidden path under another spelling. Returns a note if it can so write hooks."""
    folder = str(mount_plan.workspace.folder)
    own_hooks = f"{mount_plan.repository.own}/hooks"
    hooks = [
        each.target
        for each in mount_plan.repository.mounts
        if each.read_only and each.target == own_hooks and own_hooks.startswith(f"{folder}/")
    ]
    aliases = mounts.aliases(box.engine.machine, folder, [*mount_plan.masked, *hooks])
    bypasses = mounts.bypassing_mounts(box.engine.exec_in(box.id), aliases)
    if leaks := [alias for alias in bypasses if alias.path not in hooks]:
        message = f"The box can read the hidden {leaks[0].path} as {leaks[0].spelling}, so pibox runs no command in it."
        hint = "Move it out of the workspace, or keep the workspace on a case-sensitive disk."
        raise StepFailed("not-hidden", message, hint)
    return [f"On this disk the box can write git's hooks as {alias.spelling}." for alias in bypasses[:1]]


def exposed(mount_plan: mounts.MountPlan, box: Box) -> list[str]:
    """Returns the hidden paths that this box can read."""
    if not box.running:
        return [path for path in mount_plan.masked if path not in masks_of(box)]
    pinned = {mount.target for mount in box.mounts if not mount.read_only}  # such as the folder above another mask
    unmounted = without_mount(box, mount_plan.masked)
    return [path for path in mount_plan.masked if path in pinned or path in unmounted]


def other_boxes(mount_plan: mounts.MountPlan) -> list[str]:
    """Returns a note for each other box on this folder that can still read a hidden path."""
    workspace = mount_plan.workspace
    boxes = (
        [box for box in boxes_on(mount_plan.workspace.engine, str(workspace.folder)) if box.running]
        if mount_plan.masked
        else []
    )
    return [
        f"{box.name} can still read a hidden path. The next pibox command for that box replaces it."
        for box in boxes
        if exposed(mount_plan, box)
    ]


def require_confined(spec: BoxSpec, box: Box) -> None:
    """Refuses a busy, outdated box that can reach more than the config now allows."""
    hint = f"pibox runs no command in this box. Stop the work in it, or replace it now with: {advise('recreate')}"
    if not box.speaks_our_protocol:
        raise StepFailed("box-stale", OTHER_VERSION, hint)
    if paths := exposed(spec.mount_plan, box):
        raise StepFailed("not-hidden", f"The box can read {', '.join(paths)}, which should be hidden.", hint)
    if spec.project.config.seal and configured_part(spec.sharing.seal) != configured_part(box.label("seal")):
        raise StepFailed("not-sealed", "The running box is not sealed in the way that the config now asks for.", hint)
    if found := access.excess(box, spec.access, spec.container.mounts):
        raise StepFailed("access-withdrawn", " ".join(found), hint)


def is_confined(spec: BoxSpec, box: Box) -> bool:
    try:
        require_confined(spec, box)
    except StepFailed:
        return False
    return True


def container_differences(spec: BoxSpec, box: Box) -> list[str]:
    """Returns the differences that only a new container removes."""
    if not box.speaks_our_protocol:
        return [OTHER_VERSION]
    wanted, mounts, masks = spec.access, spec.container.mounts, spec.mount_plan.masked
    found = access.excess(box, wanted, mounts)
    # seal.hidden tries the masks from inside the box.
    unmasked = [mount for mount in mounts if mount.target not in masks]
    found += access.shortfall(box, wanted, unmasked, missing_mounts(box))
    if box.label("seal") != spec.sharing.seal:
        has, wants = (json.loads(each or "{}").get("logins") for each in (box.label("seal"), spec.sharing.seal))
        sealing = "The box is not sealed in the way that the config says."
        found.append(sealing if has == wants else "The box was started with other logins than you have now.")
    if box.label("ssh") != spec.sharing.ssh:
        found.append("The box was made for another [ssh] table.")
    return found


def sidecar_differences(project: ApprovedProject, box: Box) -> list[str]:
    """Returns the differences that `up` removes even in a busy box."""
    found = []
    wanted = {each.role: each for each in ports.relays(project, box)}
    for role in (relay.OUTER, relay.INNER):
        running = project.engine.api.container(f"{box.name}-{role}")
        digest = wanted[role].digest if role in wanted else ""
        if running and running.running and sidecars.diff(digest, running) is State.OUTDATED:
            found.append("The ports that are connected are not the ones in the config.")
    if project.config.seal:
        found += Gateway(project, box.image_id).differences(box)
    elif gateway.is_for(project, box) and running_gateway.allowed_by(project.engine, box.name) is None:
        found.append("The gateway, which adds your login to pi's requests, is not running.")
    if project.ssh.is_used:
        found += [f"The box has an outdated copy of {path}." for path in ssh_bundle.outdated_files(project)[:3]]
    return list(dict.fromkeys(found))


def key_differences(keys: Keys, held: dict[str, str]) -> list[str]:
    """Returns a sentence for each key of box.env_file that has changed since the gateway got it."""
    filed = {name: key for name, key in keys.for_gateway().items() if name not in os.environ}
    return [
        f"The gateway has another {name} than {keys.env_file}."
        for name in held
        if filed.get(name, held[name]) != held[name]
    ]


def require_mounts_kept(workspace: Workspace, box: Box, *, lost_before: bool) -> None:
    """Call this right after a start. Docker Desktop may drop mounts just after it, and a new box would lose them too.

    It waits only on Docker Desktop, or if the last box had lost a mount as well.
    """
    if nested_mounts(box) and (lost_before or workspace.engine.info.is_docker_desktop):
        time.sleep(SETTLING_TIME)
    if missing_mounts(box):
        write_atomically(_record(workspace), box.run_id.encode())
        require_not_dropped(workspace, box)


def require_not_dropped(workspace: Workspace, box: Box) -> None:
    """Refuses a box that lost its mounts at its start, until it has been restarted or replaced."""
    record = _record(workspace)
    if record.exists() and record.read_text() == box.run_id and (paths := missing_mounts(box)):
        message = (
            f"The engine dropped the mount at {', '.join(paths[:3])} just after the box started. pibox needs "
            "such mounts to keep git's hooks read-only, and for box.private and box.hide. So it runs no "
            "command in this box."
        )
        raise StepFailed("mounts-dropped", message, f"{REMEDY} Then run: {advise('recreate')}")


def _record(workspace: Workspace) -> Path:
    return workspace.box_state / "dropped-mounts"
