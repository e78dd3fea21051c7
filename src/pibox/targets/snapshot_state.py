"""What this machine remembers about a target's snapshots. No box can write it. The fast path imports this module."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.snapshots.scope import Scope

HELPER_FILE = "snapshot-helper.json"


class LastStart(NamedTuple):
    """The last `pibox pi`. With its scope, `undo` needs no config."""

    scope: Scope
    parts: list[str]  # those of which it got a snapshot
    time: float


def last_start(workspace: Workspace) -> LastStart | None:
    """Another box on the same folder shares the snapshots, so its start counts too."""
    file = _start_file(workspace)
    for each in (file, file.with_suffix(".old")):
        with suppress(OSError, ValueError, TypeError):
            scope, parts, moment = json.loads(each.read_bytes())
            found = LastStart(Scope(*scope), parts, moment)
            return found if each == file else found._replace(parts=[], time=each.stat().st_ctime)
    return None


def note_start(workspace: Workspace, scope: Scope, parts: list[str]) -> None:
    """A git folder is remembered after the agent has destroyed it, because older snapshots hold it."""
    if not scope.git_folder and (last := last_start(workspace)):
        scope = scope._replace(git_folder=last.scope.git_folder)
    file = _start_file(workspace)
    try:
        write_atomically(file, json.dumps(LastStart(scope, parts, time.time())).encode())
    except OSError:  # on a full disk a rename still works, and keeps an older start from passing for this one
        with suppress(OSError):
            file.replace(file.with_suffix(".old"))


def forget_everywhere(workspace: Workspace, pattern: str) -> None:
    """Deletes these files for each of the workspace's boxes on the current machine."""
    folder = workspace._replace(box=None).box_state
    for file in (*folder.glob(pattern), *folder.glob(f"boxes/*/{pattern}")):
        file.unlink()


def _start_file(workspace: Workspace) -> Path:
    of_folder = workspace if workspace.worktree else workspace._replace(box=None)
    return of_folder.box_state / ("native-snapshots.json" if workspace.native else "snapshots.json")


class Prepared(NamedTuple):
    scope: Scope
    helper: SnapshotHelper | None  # None if snapshots are switched off


def cached_helper(workspace: Workspace, instance_id: str) -> Prepared | None:
    """It holds for as long as the result of `up` does."""
    with suppress(OSError, ValueError, TypeError):
        made_for, (scope, helper) = json.loads(_helper_file(workspace).read_bytes())
        if made_for == instance_id:
            return Prepared(Scope(*scope), helper and SnapshotHelper(*helper))
    return None


def cache_helper(workspace: Workspace, instance_id: str, prepared: Prepared) -> None:
    if not workspace.native:  # which has no cache of `up` to go with it
        write_atomically(_helper_file(workspace), json.dumps([instance_id, prepared]).encode())


def forget_helper(workspace: Workspace) -> None:
    _helper_file(workspace).unlink(missing_ok=True)


def _helper_file(workspace: Workspace) -> Path:
    return workspace.box_state / HELPER_FILE
