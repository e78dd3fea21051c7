"""The result of the last `up`. It holds for as long as the same containers run, and nothing that `up` read changes."""

import json
from pathlib import Path

from pibox.core import result_cache
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.targets.pod.instance import RunningPod
from pibox.targets.pod.kubectl import REQUEST_TIME, kubectl_for
from pibox.targets.pod.objects import Pod
from pibox.targets.protocol import Report


def save(running: RunningPod) -> None:
    result_cache.watch_pibox()
    pod, workspace = running.pod, running.workspace
    result_cache.save(
        _file(workspace),
        workspace,
        pod=pod.name,
        run_id=pod.run_id,
        keys_file=running.keys_file,
        notes=running.found.notes,
    )


def invalidate(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def load(workspace: Workspace) -> RunningPod | None:
    try:
        saved, kubectl = result_cache.read(_file(workspace)), kubectl_for(workspace)
        # With a raw path, kubectl does not first load the list of the cluster's resources.
        path = f"/api/v1/namespaces/{kubectl.cluster.namespace}/pods/{saved['pod']}"
        with machine.HERE.running([*kubectl.prefix, "get", f"--raw={path}"], timeout=REQUEST_TIME) as wait:
            if not result_cache.holds(saved, workspace):  # while the cluster answers
                return None
            pod = Pod(json.loads(wait().stdout))
    except result_cache.MISSES:
        return None
    if not pod.is_running or pod.run_id != saved["run_id"]:
        return None
    return RunningPod(workspace, kubectl, pod, saved["keys_file"], Report(notes=saved["notes"]))


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "up-cache.json"
