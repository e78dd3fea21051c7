"""`export`: writes a box as a file for another tool. A key that the tool does not support is an error."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml

from pibox.command.building import build, lock_and_build
from pibox.command.mutex import box_mutex
from pibox.core.errors import BadInput, Unreachable
from pibox.core.paths import BOX_HOME, ENTER
from pibox.core.templates import render
from pibox.image.build import BuiltImage
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_ports
from pibox.project.config.schema import Service
from pibox.project.config.values import POD_BOX_NAME, size_in_bytes
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, spec
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box import on_create
from pibox.targets.box.services import IDLE_COMMAND, READY_TIME, container_for, ready_command, stop_time
from pibox.targets.container import private
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.spec import BoxSpec, ensure_volume
from pibox.targets.pod import pushing
from pibox.targets.pod.kubectl import kubectl_advice, labels_of
from pibox.targets.pod.spec import PodImage, PodSpec, box_objects, policy_for
from pibox.targets.pod.target import PodTarget, require_supported
from pibox_entry.ready import READY

log = logging.getLogger(__name__)

# These keys work only while the pibox command manages the box.
NEVER = ("seal", "ssh", "box.hide", "box.host_ports", "box.env_file")
FORMATS = {
    "compose": NEVER,
    "devcontainer": (*NEVER, "services"),
    "kubernetes": ("box.env_file",),  # and what no pod can honour
}


def export(workspace: Workspace, ask: trust.Ask, kind: str, image: str | None, name: str | None = None) -> str:
    if kind not in (*FORMATS, "sbom"):
        raise BadInput("usage", f"There is no format {kind}.", f"Choose from: {', '.join(FORMATS)}, sbom")
    if kind == "sbom" and image:
        raise BadInput("usage", "A bill of materials is made from the lock, so it takes no --image.")
    if kind != "kubernetes" and (workspace.cluster or name is not None):
        raise BadInput("usage", "--cluster and --name are only for `export kubernetes`.")
    project = trust.approved_project(workspace, ask)
    if kind == "sbom":
        from pibox.features.share.sbom import sbom  # slow to import

        return sbom(project)
    if not workspace.cluster:
        _require_supported(project, kind)
    if kind == "kubernetes":
        return _for_kubernetes(project, ask, image, name).rstrip("\n")
    image = image or project.config.image.from_ or build(workspace, ask, locked=False).tag
    return as_file(project, kind, image).rstrip("\n")


def _for_kubernetes(project: ApprovedProject, ask: trust.Ask, image: str | None, name: str | None) -> str:
    """Without a cluster to look at, the name stays the local box's, so that claims of an earlier export are found."""
    workspace = project.workspace
    require_supported(project)
    if name is not None and not re.fullmatch(POD_BOX_NAME, name):
        raise BadInput("usage", '--name must be "pibox-" followed by at most 35 of a-z, 0-9 and -.')
    if project.config.box.env_file:
        log.warning("The file has nothing of box.env_file. Only pibox's own commands hand those values to the pod.")
    if workspace.cluster:
        found = (target := PodTarget(workspace)).find()
        name = name or found.name
        if not image:
            with box_mutex(workspace):
                project, built = lock_and_build(target, ask, locked=False)
                return as_yaml(replace(target.spec(found, built, project), name=name))
    if not (image := image or project.config.image.from_):
        hint = "Add --cluster NAME. Or run `pibox build --push IMAGE`, and give that name to --image or image.from."
        raise BadInput("usage", "A cluster needs an image that it can pull.", hint)
    return as_yaml(PodSpec(project, name or workspace.name, named_image(project.engine, image)))


def _require_supported(project: ApprovedProject, kind: str) -> None:
    config = project.config
    given = config.model_dump(exclude_defaults=True)
    for path in (key.split(".") for key in FORMATS[kind]):
        if given.get(path[0], {}).get(path[1]) if path[1:] else path[0] in given:
            raise project.refusal(path, f"is not supported in a {kind} file, so nothing was exported")
    if kind == "devcontainer":
        for key, value in given.get("box", {}).items():
            if "${" in str(value):
                raise project.refusal(["box", key], "has a ${, which a devcontainer.json cannot hold as text")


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
    wanted = BoxSpec(project, BuiltImage("", image))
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
        "ready_time": READY_TIME,
    }


def _require_literal(variables: dict[str, str]) -> None:
    if names := [name for name, value in variables.items() if "${" in value]:
        message = f"The box's {names[0]}, which comes from your git settings or this folder's path, has a ${{."
        raise BadInput("config", message, "A devcontainer.json cannot hold that as text. Use `pibox export compose`.")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Kubernetes reads more words as numbers and booleans than PyYAML does, such as 1e3 and y."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]+", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else "|" if "\n" in text else '"')


_Dumper.add_representer(str, _text)


def named_image(engine: Engine, reference: str) -> PodImage:
    with suppress(Unreachable):  # an export needs no engine
        reference = pushing.with_digest(engine, reference)
    if "@" not in reference:
        log.warning("The digest of %s is not known here, so each start of the pod pulls that tag again.", reference)
    return PodImage(reference)


def as_yaml(spec: PodSpec) -> str:
    cluster = spec.project.workspace.cluster
    kubectl = kubectl_advice(cluster) if cluster else "kubectl"
    heading = render(
        "exports/kubernetes.j2", name=spec.name, keys=spec.project.config.box.pass_env, kubectl=kubectl
    ).decode()
    return heading + yaml.dump_all(
        [*box_objects(spec), policy_for(spec.name, labels_of(spec.name))], Dumper=_Dumper, sort_keys=False, width=2**20
    )
