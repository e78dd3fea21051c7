"""Starts the keeper, which takes the checkpoints of every pi in a box. Its code is in pibox_entry.snapshots.

It sees the workspace as the box does, so that a pi can make it do nothing that the box could not do itself. It lasts
for as long as the box's guard does.
"""

import json
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project.workspace import Workspace
from pibox.system.engine import labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box import git, guard_report
from pibox.targets.container import guard, relay, sidecars
from pibox.targets.container.box import Box, keeper_name
from pibox.targets.container.helper import pi_folders
from pibox.targets.container.sidecars import Sidecar
from pibox.targets.container.spec import BoxSpec, granted_mounts
from pibox_entry.guard.plan import READY, UNDO, UNDO_SIGNAL
from pibox_entry.protocol import PROGRAM
from pibox_entry.snapshots.keeper import VARIABLE
from pibox_entry.snapshots.scope import Scope, tracked_rebuildables

STOP_TIME = 120  # for the last checkpoint of each pi
FOLDER = "/run/pibox/snapshots"
STORE = f"{FOLDER}/store"


def scope_of(wanted: BoxSpec) -> Scope:
    project, repository = wanted.project, wanted.mount_plan.repository
    folder = project.workspace.folder
    left_out = [str(folder / path) for path in (*wanted.mount_plan.private, *project.hidden)]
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
    remember_scope(workspace, scope)
    digest, launch = digest_of(scope, box.label("guard-id")), partial(_launch, wanted, box, scope)
    keeper = Sidecar(name, labels.SNAPSHOTS, store_volume(workspace), digest, launch, is_stopped_gently=True)
    sidecars.ensure(box.engine, keeper)
    return [name]


def _launch(wanted: BoxSpec, box: Box, scope: Scope, marks: dict[str, str]) -> None:
    workspace = wanted.project.workspace
    mounts = [*wanted.mount_plan.helper_mounts(), undo_signal(workspace), relay.sockets_mount(box.name)]
    mounts.append(Mount("volume", scope.volume, BOX_HOME, read_only=True, no_copy=True))
    container = store_container(workspace, tools_image(wanted.project), mounts)
    container = replace(
        container,
        command=["keeper.listen", relay.FOLDER, READY],
        name=keeper_name(box.name),
        labels={**marks, labels.GUARD: box.name, f"{labels.PREFIX}.guard-id": box.label("guard-id")},
        env={VARIABLE: json.dumps([scope, STORE])},
        extra=[*container.extra, f"--stop-timeout={STOP_TIME}", *spec.LIMITED_LOG],
    )
    started = spec.launch(box.engine, container).text
    guard.wait_until_ready(box.engine, started, "snapshot", "The keeper, which takes pi's checkpoints,")


def store_volume(workspace: Workspace) -> str:
    """All boxes of a workspace share it, so that a file which their worktrees have in common is stored once."""
    return f"{workspace._replace(box=None).name}-snapshots"


def store_container(workspace: Workspace, image: str, mounts: Sequence[Mount]) -> ContainerSpec:
    """Returns a container that has the store. It runs as the user, so it can read and write no more than the box."""
    owned.create_volume(
        workspace.engine, labels.SNAPSHOTS, volume := store_volume(workspace), str(workspace.main_folder)
    )
    return ContainerSpec(
        image,
        entrypoint=PROGRAM,
        user=workspace.engine.ids,
        mounts=[*mounts, Mount("volume", volume, FOLDER)],
        extra=["--no-healthcheck", "--tmpfs=/tmp:mode=1777"],  # git's temporary files must fit on a full disk too
    )


def undo_signal(workspace: Workspace) -> Mount:
    folder = str(guard_report.approvals_of(workspace) / UNDO)
    workspace.machine.run(["sh", "-c", 'umask 077; mkdir -p -- "$0"', folder], timeout=60)
    return Mount("bind", folder, UNDO_SIGNAL)


def remembered_scope(workspace: Workspace) -> Scope | None:
    """With it, `undo` needs no config. Another box on the same folder shares the checkpoints, so it counts too."""
    for file in (_file(workspace), _file(workspace).with_suffix(".old")):
        with suppress(OSError, ValueError, TypeError):
            return Scope(*json.loads(file.read_bytes())[0])
    return None


def remember_scope(workspace: Workspace, scope: Scope) -> None:
    """A git folder is remembered after the agent has destroyed it, because older checkpoints hold it."""
    last = remembered_scope(workspace)
    if last and not scope.git_folder:
        scope = scope._replace(git_folder=last.git_folder)
    if json.dumps(scope) != json.dumps(last):
        write_atomically(_file(workspace), json.dumps([scope]).encode())


def forget_scopes(workspace: Workspace) -> None:
    """Forgets it for each of the workspace's boxes on the current machine."""
    folder = workspace._replace(box=None).box_state
    for file in (*folder.glob("snapshots.*"), *folder.glob("boxes/*/snapshots.*")):
        file.unlink()


def _file(workspace: Workspace) -> Path:
    return (workspace if workspace.worktree else workspace._replace(box=None)).box_state / "snapshots.json"
