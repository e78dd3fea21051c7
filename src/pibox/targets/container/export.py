"""`export compose` and `export devcontainer`: the box's container as a file for another tool."""

from typing import Any

from pibox.core.errors import BadInput
from pibox.core.paths import BOX_HOME, ENTER
from pibox.core.templates import render
from pibox.image.build import Image
from pibox.project.approved import ApprovedProject
from pibox.project.config.ports import parse_ports
from pibox.project.config.schema import Service
from pibox.project.config.values import size_in_bytes
from pibox.system.engine import spec
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.container import on_create
from pibox.targets.container.processes import IDLE_COMMAND
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.services.readiness import TIME_LIMIT
from pibox.targets.container.services.spec import container_for, ready_command, stop_time
from pibox.targets.container.spec import BoxSpec, ensure_volume
from pibox.targets.container.volume import private
from pibox_entry.ready import READY


def as_file(project: ApprovedProject, kind: str, image: str) -> str:
    """Also creates the volumes that the file names, so that they get pibox's labels."""
    box = project.config.box
    given: dict[str, Any] = {
        "name": project.workspace.name,
        "image": image,
        "box": box,
        "home": BOX_HOME,
        "ready": READY,
        "ports": list(map(parse_ports, box.ports)),
        "memory": size_in_bytes(box.memory) if box.memory else None,
        "shm": size_in_bytes(box.shm),
        "on_create": on_create.script(project),
        "idle": " ".join(IDLE_COMMAND),
    }
    require_startable(project)
    wanted = BoxSpec(project, Image("", image))
    given |= _local_fields(wanted)
    if kind == "devcontainer":
        _require_literal(given["variables"])
    ensure_volume(project)
    private.create(wanted.mount_plan)
    for mount in wanted.container.mounts:
        if mount.type == "volume" and not project.engine.api.volume(mount.source):
            project.engine.api.create_volume(mount.source, {})
    return render(f"exports/{kind}.j2", **given).decode()


def _local_fields(wanted: BoxSpec) -> dict[str, Any]:
    container = wanted.container
    own = _own_variables(container)
    services = wanted.project.config.services.items()
    return {
        "services": [_service_fields(name, service, wanted) for name, service in services],
        "folder": container.workdir,
        "variables": {**container.private_env, **own},
        "mounts": container.mounts,
        "capabilities": spec.START_UP_CAPABILITIES,
        "options": container.options(wanted.engine.info),
    }


def _own_variables(container: ContainerSpec) -> dict[str, str]:
    kept = (name for name in container.env if name in ("PIBOX_UID", "PIBOX_GID", "TZ") or name.startswith("PIBOX_GIT"))
    return {name: container.env[name] for name in kept}


def _service_fields(name: str, service: Service, wanted: BoxSpec) -> dict[str, Any]:
    """The data is on a volume of the Compose project's own, so that two databases never run on the same files."""
    container = container_for(service, wanted.container, "", volume := f"service-{name}")
    ready = ready_command(service) if service.ready else []
    if ready and not service.image:  # a health check starts as root
        uid, gid = wanted.engine.ids
        ready = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", ENTER, "-", *ready]
    return {
        "name": f"service-{name}",
        "image": service.image,
        "container": container,
        "variables": {**container.private_env, **_own_variables(container)},
        "volume": volume if service.data else None,
        "ready": ready,
        "stop_time": stop_time(service),
        "ready_time": TIME_LIMIT,
    }


def _require_literal(variables: dict[str, str]) -> None:
    if names := [name for name, value in variables.items() if "${" in value]:
        message = f"The box's {names[0]}, which comes from your git settings or this folder's path, has a ${{."
        raise BadInput("config", message, "A devcontainer.json cannot hold that as text. Use `pibox export compose`.")
