"""Starts the keeper, which takes the checkpoints of every pi in a box. Its code is in pibox_entry.snapshots.

It sees the workspace as the box does, so that a pi can make it do nothing that the box could not do itself. It lasts
for as long as the box's guard does.
"""

import hashlib
import json
import posixpath
from dataclasses import replace

from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.system.engine import docker_api, labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.targets import snapshot_state
from pibox.targets.container import guard, snapshots
from pibox.targets.container.box import Box, keeper_name
from pibox.targets.container.mounts import git
from pibox.targets.container.network import relay
from pibox.targets.container.spec import BoxSpec, granted_mounts
from pibox.targets.container.volume.helper import pi_folders
from pibox_entry.guard.plan import READY
from pibox_entry.snapshots.keeper import VARIABLE
from pibox_entry.snapshots.scope import Scope, tracked_rebuildables

STOP_TIME = 120  # for the last checkpoint of each pi


def scope_of(wanted: BoxSpec) -> Scope:
    project, repository = wanted.project, wanted.mount_plan.repository
    folder = project.workspace.folder
    left_out = [str(folder / path) for path in (*project.config.box.private, *project.hidden)]
    covering = (each for each in granted_mounts(project) if each.read_only or each.source != each.target)
    left_out += [each.target for each in covering if each.target.startswith(f"{folder}/")]
    named = pi_folders(project).get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
    agent = posixpath.normpath(posixpath.join(BOX_HOME, named.removeprefix("~/")))
    tracked = [] if repository.common else git.all_tracked(project.workspace)
    return Scope(
        str(folder), repository.common, left_out, BOX_HOME, agent, project.volume, tracked_rebuildables(tracked)
    )


def ensure(wanted: BoxSpec, box: Box) -> list[str]:
    """Returns the keeper's name, if the box has checkpoints."""
    workspace, name = wanted.project.workspace, keeper_name(box.name)
    found = owned.container(labels.SNAPSHOTS, name)
    scope = scope_of(wanted)
    digest = hashlib.sha256(json.dumps([scope, box.label("guard-id")]).encode()).hexdigest()
    if box.has_checkpoints:
        snapshot_state.remember(workspace, scope)
    if found and found.running and box.has_checkpoints and Box(*found).label("keeper-spec") == digest:
        return [name]
    if found:
        docker_api.stop(found)
        owned.remove_container(labels.SNAPSHOTS, name)
    if not box.has_checkpoints:
        return []
    mounts = [*wanted.mount_plan.helper_mounts(), snapshots.undo_signal(workspace), relay.sockets_mount(box.name)]
    mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=True, no_copy=True))
    statement = f"from pibox_entry.snapshots.keeper import listen; listen({relay.FOLDER!r}, {READY!r})"
    container = snapshots.container(workspace, tools_image(wanted.project), statement, mounts)
    marks = {labels.SNAPSHOTS: snapshots.volume_of(workspace), labels.GUARD: box.name}
    marks |= {f"{labels.PREFIX}.guard-id": box.label("guard-id"), f"{labels.PREFIX}.keeper-spec": digest}
    container = replace(
        container,
        name=name,
        labels=marks,
        env={VARIABLE: json.dumps([scope, snapshots.STORE])},
        extra=[*container.extra, f"--stop-timeout={STOP_TIME}", *spec.LIMITED_LOG],
    )
    guard.wait_until_ready(spec.launch(container).text, "snapshot", "The keeper, which takes pi's checkpoints,")
    return [name]
