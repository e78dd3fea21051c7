"""The result of the last `up`. It holds for as long as the same containers run, and nothing that `up` read changes."""

import json
from pathlib import Path

from pibox.core import inputs, resources
from pibox.core.errors import PiboxError
from pibox.core.files import write_atomically
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.targets.pod.instance import RunningPod
from pibox.targets.pod.kubectl import REQUEST_TIME, kubectl_for
from pibox.targets.pod.objects import Pod
from pibox.targets.protocol import Report


def save(running: RunningPod) -> None:
    if (recorded := inputs.recorded()) is None:
        return
    for folder in resources.FOLDERS:
        inputs.watch_tree(folder)
    content = {
        "key": _key(running.workspace),
        "inputs": recorded,
        "pod": running.pod.name,
        "run_id": running.pod.run_id,
        "keys_file": running.keys_file,
    }
    write_atomically(_file(running.workspace), json.dumps(content).encode())


def invalidate(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def load(workspace: Workspace) -> RunningPod | None:
    try:
        saved, kubectl = json.loads(_file(workspace).read_bytes()), kubectl_for(workspace)
        # With a raw path, kubectl does not first load the list of the cluster's resources.
        path = f"/api/v1/namespaces/{kubectl.cluster.namespace}/pods/{saved['pod']}"
        with machine.HERE.running([*kubectl.prefix, "get", f"--raw={path}"], timeout=REQUEST_TIME) as wait:
            if saved["key"] != _key(workspace) or not inputs.unchanged(saved["inputs"]):  # while the cluster answers
                return None
            pod = Pod(json.loads(wait().stdout))
    except (OSError, ValueError, KeyError, TypeError, ImportError, AttributeError, PiboxError):
        return None  # the file is damaged or from another version, or something is wrong that `up` will explain
    if not pod.is_running or pod.run_id != saved["run_id"]:
        return None
    return RunningPod(workspace, kubectl, pod, saved["keys_file"], Report())


def _key(workspace: Workspace) -> str:
    return ascii([workspace, resources.HOST_SIDE])


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "up-cache.json"
