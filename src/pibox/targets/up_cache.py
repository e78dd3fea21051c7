"""The result of the last `up`. It holds for as long as the same containers run, and nothing that `up` read changes.

With it, `pi`, `shell`, `exec` and an idle `up` need neither the config's validator nor the docker SDK.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pibox.core import inputs, resources
from pibox.core.errors import PiboxError
from pibox.core.files import write_atomically
from pibox.project.workspace import Cluster, Workspace
from pibox.system.exec import Exec

T = TypeVar("T")
Record = dict[str, Any]
NAME = "up-cache.json"
ANSWER_TIME = 30
# The file is missing, damaged or from another version, or something is wrong that the full path will explain.
MISSES = (OSError, ValueError, KeyError, TypeError, ImportError, AttributeError, PiboxError)


def save(workspace: Workspace, **facts: object) -> None:
    """Nothing is saved unless inputs are being recorded."""
    if (recorded := inputs.recorded()) is None:
        return
    for folder in resources.FOLDERS:
        inputs.watch_tree(folder)
    record = {"key": _key(workspace), "inputs": recorded, "cluster": workspace.cluster, **facts}
    write_atomically(_file(workspace), json.dumps(record).encode())


def invalidate(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def load(
    workspace: Workspace, question: Callable[[Record], Sequence[str]], if_running: Callable[[Record, Any], T | None]
) -> T | None:
    """`question` gives a command that describes the box in JSON. `if_running` compares that with the record."""
    with suppress(*MISSES):
        record = json.loads(_file(workspace).read_bytes())
        with Exec(workspace.machine).stream(*question(record), timeout=ANSWER_TIME, check=False) as asked:
            if not _holds(record, workspace):  # while the engine or the cluster answers
                return None
            answer, status = asked.stdout.read(), asked.wait()
        return None if status else if_running(record, json.loads(answer))
    return None


def cluster_named(workspace: Workspace, name: str) -> Cluster | None:
    """Returns that approved table, if the last `up` on it still holds."""
    with suppress(*MISSES):
        record = json.loads((workspace.cluster_state(name) / NAME).read_bytes())
        cluster = Cluster(*record["cluster"])
        return cluster if _holds(record, workspace._replace(cluster=cluster)) else None
    return None


def _holds(record: Record, workspace: Workspace) -> bool:
    return bool(record["key"] == _key(workspace)) and inputs.unchanged(record["inputs"], workspace.machine)


def _key(workspace: Workspace) -> str:
    """Covers what was settled before the recording began."""
    remote = workspace.remote
    paths = [workspace.root, workspace.config_file, workspace.displaced, workspace.main_folder, workspace.folder]
    paths += [resources.HOST_SIDE, *([remote.home, remote.data] if remote else [])]
    place = [workspace.folder_id, workspace.cluster, workspace.machine.ids, workspace.engine.program]
    return inputs.digest_of(list(map(str, paths)), place)


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / NAME
