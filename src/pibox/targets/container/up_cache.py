"""The result of the last `up`. It holds for as long as the same containers run, and nothing that `up` read changes.

With it, `pi`, `shell`, `exec` and an idle `up` need neither the config's validator nor the docker SDK.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pibox.core import inputs, result_cache
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import docker_cli, local_socket
from pibox.system.engine.objects import Container
from pibox.targets.container import guard_report
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.instance import RunningBox
from pibox.targets.container.mounts import workspace_mounts
from pibox.targets.container.services.status import ServiceStatus


def save(running: RunningBox, helpers: list[str], socket: str | None) -> None:
    """`helpers` are the other containers that must be running. Nothing is saved unless inputs are being recorded."""
    if (
        inputs.recorded() is None
        or (runs := _runs_of([*helpers, *(each.container for each in running.services)])) is None
    ):
        return
    result_cache.watch_pibox()
    result_cache.save(
        _file(running.workspace),
        _key(running.workspace),
        socket=socket,
        run_id=running.box.run_id,
        helpers=runs,
        services=running.services,
        keys=running.keys,
        tag=running.tag,
        notes=running.notes,
        git=running.git_obstacles,
    )


def _runs_of(names: Sequence[str | None]) -> dict[str, str] | None:
    """Returns the run of each container. After a restart a service may not be ready, and a gateway has no config."""
    from pibox.system.engine import docker_api

    found = [docker_api.container(name) if name else None for name in names]
    return {each.name: each.run_id for each in found if each} if all(found) else None


def invalidate(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def load(workspace: Workspace) -> RunningBox | None:
    try:
        saved = result_cache.read(_file(workspace))
        with _inspecting(saved["socket"], [workspace.name, *saved["helpers"]]) as answer:
            ask_the_socket = partial(local_socket.image_id_of, saved["socket"])
            quicker: inputs.Quicker = {docker_cli.image_id_of: ask_the_socket} if saved["socket"] else {}
            if not result_cache.holds(saved, _key(workspace), quicker):  # while the engine answers
                return None
            containers = answer()
    except result_cache.MISSES:
        return None
    if not containers or not all(each.running for each in containers):
        return None
    box = Box(*containers[0])
    if (
        box.run_id != saved["run_id"]
        or workspace_mounts.missing_mounts(box)
        or guard_report.last_known(workspace).paused
    ):
        return None
    if any(saved["helpers"].get(each.name, each.run_id) != each.run_id for each in containers):
        return None
    services = [ServiceStatus(*each) for each in saved["services"]]
    keys, git = Keys(*saved["keys"]), saved["git"]
    return RunningBox(workspace, box, keys, saved["tag"], saved["notes"], services=services, git_obstacles=git)


@contextmanager
def _inspecting(socket: str | None, names: list[str]) -> Iterator[Callable[[], list[Container]]]:
    if socket:
        yield lambda: local_socket.inspect(socket, names)
        return
    with machine.current().running(docker_cli.inspect_command(*names), timeout=docker_cli.ANSWER_TIME) as wait:
        yield lambda: docker_cli.inspected(wait())


def _key(workspace: Workspace) -> object:
    return workspace, workspace.folder_id, machine.current().ids, docker_cli.program()


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "up-cache.json"
