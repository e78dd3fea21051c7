"""A box as a Compose file or a devcontainer.json. Both create the volumes that they name, with pibox's labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pibox.core.errors import BadInput
from pibox.core.paths import BOX_HOME, ENTER
from pibox.image.build import BuiltImage
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_ports
from pibox.project.config.schema import Service
from pibox.project.config.values import size_in_bytes
from pibox.project.lock.pair import pinned_services
from pibox.system.engine.spec import START_UP_CAPABILITIES, ContainerSpec
from pibox.targets.box import on_create
from pibox.targets.box.services import IDLE_COMMAND, READY_TIME, container_for, ready_command, stop_time
from pibox.targets.container import private
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.spec import BoxSpec, ensure_volume

Table = dict[str, Any]
COMPOSE_HEADING = """# Made by `pibox export compose`. To work in it:
#   docker compose up --detach --wait
#   docker compose exec --user developer box pi
# A variable with the value null comes from your shell, and Compose stores it in the container.
# A server must listen on 0.0.0.0 in the box for its port to work.
# `docker compose down --volumes` deletes the data of services, which starts empty. It keeps the external volumes.
"""
HARDENED = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]}
NO_HEALTH_CHECK = {"healthcheck": {"disable": True}}
BUILT_IN_NETWORKS = ("bridge", "host", "none")
NETWORK_OWNER = "network"  # it has the localhost that the others share, so that the box can start after its services


def compose(project: ApprovedProject, image: str) -> Table:
    config, wanted = project.config, _box_spec(project, image)
    _create_volumes(wanted)
    box = {
        "image": image,
        "command": ["sh", "-c", f"{on_create.script(project)}; exec {' '.join(IDLE_COMMAND)}"],
        "working_dir": wanted.container.workdir,
        **HARDENED,
        "cap_add": list(START_UP_CAPABILITIES),
        **_limits(project, with_gpus=True),
        "environment": {**_variables(wanted.container), **dict.fromkeys(config.box.pass_env)},
        "volumes": _mounts(wanted.container),
    }
    services = {"box": box}
    joining = _network(project)  # how the next container gets its network, and what it waits for
    if config.services:
        idle = {"image": image, "entrypoint": ["/usr/bin/tini", "--", *IDLE_COMMAND], "user": "65534:65534"}
        services[NETWORK_OWNER] = {**idle, **NO_HEALTH_CHECK, **HARDENED, **joining}
        services[NETWORK_OWNER]["extra_hosts"] = [f"{name}:127.0.0.1" for name in config.services]
        joining = {"network_mode": f"service:{NETWORK_OWNER}"}
    for name, service in pinned_services(project).items():
        services[f"service-{name}"] = _service(service, wanted, image, volume=f"service-{name}") | joining
        condition = "service_healthy" if service.ready else "service_started"
        joining["depends_on"] = {f"service-{name}": {"condition": condition}}
    box |= joining

    # The data is on volumes of the Compose project's own, so that two databases never run on the same files.
    volumes: Table = {f"service-{name}": {} for name, service in config.services.items() if service.data}
    for mount in wanted.container.mounts:
        if mount.type == "volume":
            volumes[mount.source] = {"name": mount.source, "external": True}
    file = {"name": project.workspace.name, "services": _without_interpolation(services), "volumes": volumes}
    if config.box.network not in BUILT_IN_NETWORKS:
        file["networks"] = {config.box.network: {"external": True}}
    return file


def _service(service: Service, wanted: BoxSpec, box_image: str, volume: str) -> Table:
    container = container_for(service, wanted.container, "", volume)
    optional = {
        "entrypoint": container.entrypoint and [container.entrypoint],
        "working_dir": container.workdir,
        "command": list(container.command),
        "environment": _variables(container),
        "volumes": _mounts(container),
    }
    return {
        "image": service.image or box_image,
        "restart": "unless-stopped",
        "stop_grace_period": f"{stop_time(service)}s",
        **HARDENED,
        "cap_add": list(container.capabilities),
        **_health_check(service, wanted),
        **_limits(wanted.project, with_gpus=not service.image),
        **{key: value for key, value in optional.items() if value},
    }


def _health_check(service: Service, wanted: BoxSpec) -> Table:
    if not service.ready:
        return NO_HEALTH_CHECK
    command = ready_command(service)
    if not service.image:  # a health check starts as root
        uid, gid = wanted.engine.ids
        command = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", ENTER, "-", *command]
    return {"healthcheck": {"test": ["CMD", *command], "interval": "2s", "start_period": f"{READY_TIME}s"}}


def _network(project: ApprovedProject) -> Table:
    name = project.config.box.network
    network: Table = {"network_mode": name} if name in BUILT_IN_NETWORKS else {"networks": [name]}
    if ports := _published(project):
        network["ports"] = ports
    return network


def _limits(project: ApprovedProject, *, with_gpus: bool) -> Table:
    box = project.config.box
    limits: Table = {"shm_size": size_in_bytes(box.shm), "pids_limit": box.pids}
    if box.memory:
        limits["mem_limit"] = size_in_bytes(box.memory)
    if box.cpus:
        limits["cpus"] = box.cpus
    if box.gpus and with_gpus:
        ids = str(box.gpus).partition("device=")[2]
        which = {"device_ids": ids.split(",")} if ids else {"count": box.gpus}
        limits["deploy"] = {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"], **which}]}}}
    return limits


def _mounts(container: ContainerSpec) -> list[Table]:
    return [
        {"type": each.type, "source": each.source, "target": each.target, "read_only": each.read_only}
        for each in container.mounts
    ]


def _without_interpolation(value: object) -> object:
    """Compose replaces $NAME in every value, but not in a key."""
    if isinstance(value, Mapping):
        return {key: _without_interpolation(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_interpolation, value))
    return value.replace("$", "$$") if isinstance(value, str) else value


def devcontainer(project: ApprovedProject, image: str) -> Table:
    box, wanted = project.config.box, _box_spec(project, image)
    variables = _variables(wanted.container)
    if names := [name for name, value in variables.items() if "${" in value]:
        message = f"The box's {names[0]}, which comes from your git settings or this folder's path, has a ${{."
        raise BadInput("config", message, "A devcontainer.json cannot hold that as text. Use `pibox export compose`.")
    _create_volumes(wanted)
    return {
        "name": project.workspace.name,
        "image": image,
        "overrideCommand": False,
        "updateRemoteUserUID": False,
        "remoteUser": f"{variables['PIBOX_UID']}:{variables['PIBOX_GID']}",
        "workspaceFolder": wanted.container.workdir,
        "workspaceMount": "",
        "runArgs": [
            *wanted.container.options(wanted.engine.info),
            *(f"--env={name}={value}" for name, value in box.env.items()),
            *(f"--publish={each}" for each in _published(project)),
            "--tty",
        ],
        "remoteEnv": {**{name: f"${{localEnv:{name}}}" for name in box.pass_env}, "HOME": BOX_HOME},
        "onCreateCommand": [ENTER, "-", "sh", "-c", on_create.script(project)],
    }


def _box_spec(project: ApprovedProject, image: str) -> BoxSpec:
    require_startable(project)
    return BoxSpec(replace(project, gets_own_logins=False), BuiltImage("", image))


def _create_volumes(wanted: BoxSpec) -> None:
    ensure_volume(wanted.project)
    private.create(wanted.mount_plan)
    for mount in wanted.container.mounts:
        if mount.type == "volume" and not wanted.engine.api.volume(mount.source):
            wanted.engine.api.create_volume(mount.source, {})


def _variables(container: ContainerSpec) -> dict[str, str]:
    """Returns the user's variables, and those of pibox's own that work without the pibox command."""
    own = ("PIBOX_UID", "PIBOX_GID", "TZ")
    kept = {name: value for name, value in container.env.items() if name in own or name.startswith("PIBOX_GIT")}
    return {**container.private_env, **kept}


def _published(project: ApprovedProject) -> list[str]:
    return [f"127.0.0.1:{each.host}:{each.box}" for each in map(parse_ports, project.config.box.ports)]
