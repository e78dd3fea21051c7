"""Starts the keeper, which takes the checkpoints of every pi in a box. Its code is in pibox_entry.snapshots.

It sees the workspace as the box does, so that a pi can make it do nothing that the box could not do itself. It lasts
for as long as the box's guard does.
"""

import json
import posixpath
from dataclasses import replace
from functools import partial

from pibox.core.inputs import digest_of
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.system.engine import labels, spec
from pibox.system.engine.objects import Mount
from pibox.targets import snapshot_state
from pibox.targets.container import guard, sidecars, snapshots
from pibox.targets.container.box import Box, keeper_name
from pibox.targets.container.mounts import git
from pibox.targets.container.network import relay
from pibox.targets.container.sidecars import Sidecar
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
    name = keeper_name(box.name)
    if not box.has_checkpoints:
        sidecars.remove(box.engine, labels.SNAPSHOTS, name, gently=True)
        return []
    workspace, scope = wanted.project.workspace, scope_of(wanted)
    snapshot_state.remember(workspace, scope)
    digest, launch = digest_of(scope, box.label("guard-id")), partial(_launch, wanted, box, scope)
    keeper = Sidecar(name, labels.SNAPSHOTS, snapshots.volume_of(workspace), digest, launch, is_stopped_gently=True)
    sidecars.ensure(box.engine, keeper)
    return [name]


def _launch(wanted: BoxSpec, box: Box, scope: Scope, marks: dict[str, str]) -> None:
    workspace = wanted.project.workspace
    mounts = [*wanted.mount_plan.helper_mounts(), snapshots.undo_signal(workspace), relay.sockets_mount(box.name)]
    mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=True, no_copy=True))
    container = snapshots.container(workspace, tools_image(wanted.project), mounts)
    container = replace(
        container,
        command=["keeper.listen", relay.FOLDER, READY],
        name=keeper_name(box.name),
        labels={**marks, labels.GUARD: box.name, f"{labels.PREFIX}.guard-id": box.label("guard-id")},
        env={VARIABLE: json.dumps([scope, snapshots.STORE])},
        extra=[*container.extra, f"--stop-timeout={STOP_TIME}", *spec.LIMITED_LOG],
    )
    started = spec.launch(box.engine, container).text
    guard.wait_until_ready(box.engine, started, "snapshot", "The keeper, which takes pi's checkpoints,")
