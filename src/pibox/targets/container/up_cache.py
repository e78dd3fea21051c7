"""The hot path's memory: while none of its inputs has changed, a box that was right is still right.

It spares `exec`, `pi` and an idle `up` the validator, the templates and the folder digests.
"""

import json
import os
from pathlib import Path
from typing import Any

from pibox.core import process, resources
from pibox.core.files import write_atomically
from pibox.core.fingerprint import NOT_WATCHED as NOT_WATCHED
from pibox.core.fingerprint import stamp as stamp
from pibox.core.fingerprint import stamps as stamps
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import docker_cli
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.instance import RunningBox
from pibox.targets.container.mounts import workspace_mounts

VARIABLES = (
    "HOME",
    "PIBOX_BASE",
    "PIBOX_ENGINE",
    "PIBOX_TRUST",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSH_AUTH_SOCK",
)
Stamps = dict[str, dict[str, str]]  # by depth, then by path


def own_code() -> list[Path]:
    return [
        resources.HOST_SIDE,
        resources.ENTRY,
        resources.SSH,
        resources.IMAGES,
        resources.CHECKS,
        resources.TEMPLATES,
    ]


def remember(known: RunningBox, watched: Stamps, helpers: list[str], mount_plan: workspace_mounts.MountPlan) -> None:
    """`helpers` are the other containers that must be running."""
    content = {
        "tag": known.tag,
        "keys": known.keys,
        "notes": known.notes,
        "box": known.box.run_id,
        "given": _given(mount_plan.workspace),
        "watched": watched,
        "helpers": helpers,
        "sealed": known.keys.sealed_digest(),
        "private": list(mount_plan.private),
        "hidden": list(mount_plan.hidden),
        "covers": mount_plan.fingerprint,
    }
    write_atomically(_file(mount_plan.workspace), json.dumps(content).encode())


def forget(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def recall(workspace: Workspace) -> RunningBox | None:
    try:
        stored = json.loads(_file(workspace).read_bytes())
        inspect = docker_cli.inspect_command(workspace.name, *stored["helpers"])
        with machine.current().running(inspect, timeout=docker_cli.ANSWER_TIME) as wait:
            if not _inputs_hold(workspace, stored):  # while the engine answers
                return None
            found = docker_cli.inspected(wait())
    except (OSError, ValueError, KeyError, TypeError, process.TimedOut):
        return None
    if not found or not all(each.running for each in found):
        return None
    if (box := Box(*found[0])).run_id != stored["box"] or workspace_mounts.missing_mounts(box):
        return None
    return RunningBox(workspace, box, Keys(*stored["keys"]), stored["tag"], stored["notes"])


def _inputs_hold(workspace: Workspace, stored: dict[str, Any]) -> bool:
    watched = ((depth, path, was) for depth, paths in stored["watched"].items() for path, was in paths.items())
    return bool(
        stored["given"] == _given(workspace)
        and all(stamp(depth, path) == was for depth, path, was in watched)
        and workspace_mounts.plan_mounts(workspace, stored["private"], stored["hidden"]).fingerprint == stored["covers"]
        and Keys(*stored["keys"]).sealed_digest() == stored["sealed"]
    )


def _given(workspace: Workspace) -> list[object]:
    return [
        *map(str, workspace.layer_files.values()),
        workspace.folder_id,
        str(resources.HOST_SIDE),
        *machine.current().ids,
        *map(os.environ.get, VARIABLES),
    ]


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "shortcut.json"
