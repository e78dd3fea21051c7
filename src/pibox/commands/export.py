"""A box as a file for another tool. A key that the tool cannot honour is refused, and never left out."""

import re
from typing import Any

from pibox import engine, trust
from pibox.box import creation, git
from pibox.box.processes import IDLE_COMMAND
from pibox.box.spec import Spec, ensure_volume, granted_mounts, require_startable
from pibox.commands.lock import build
from pibox.config.ports import parse_ports
from pibox.config.project import Project
from pibox.errors import BadInput
from pibox.image.build import Image
from pibox.targets.container import capabilities, host_ids
from pibox.templates import render
from pibox.workspace import BOX_HOME, Workspace
from pibox_entry.ready import READY

# These need the pibox command beside the box.
NEVER = ("seal", "ssh", "box.hide", "box.host_ports", "box.env_file")
FORMATS = {
    "compose": NEVER,
    "devcontainer": NEVER,
    "kubernetes": (*NEVER, "box.mounts", "box.network", "box.private", "box.volume"),
}


def export(workspace: Workspace, ask: trust.Ask, kind: str, image: str | None) -> str:
    if kind not in FORMATS:
        raise BadInput("usage", f"There is no format {kind}.", f"Choose from: {', '.join(FORMATS)}")
    project = trust.approved_project(workspace, ask)
    _require_honourable(project, kind)
    box, image = project.config.box, image or project.config.image.from_
    if kind == "kubernetes" and not image:
        hint = "Run `pibox build --push REF`, and give REF to --image or to image.from."
        raise BadInput("usage", "A cluster needs an image that it can pull.", hint)
    given: dict[str, Any] = {
        "name": workspace.name,
        "image": image or build(workspace, ask, locked=False).tag,
        "box": box,
        "home": BOX_HOME,
        "ready": READY,
        "ports": list(map(parse_ports, box.ports)),
        "memory": _bytes(box.memory) if box.memory else None,
        "on_create": creation.script(project),
        "idle": " ".join(IDLE_COMMAND),
    }
    if kind != "kubernetes":
        require_startable(project)
        spec = Spec(project, Image("", given["image"]))
        given |= _of_this_machine(spec)
        ensure_volume(project)
        spec.covers.create_volumes()
        for mount in (mount for mount in given["mounts"] if mount["type"] == "volume"):
            if not engine.inspect("volume", mount["source"]):
                engine.docker("volume", "create", mount["source"])
    return render(f"exports/{kind}.j2", **given).decode().rstrip("\n")


def _of_this_machine(spec: Spec) -> dict[str, Any]:
    project, (uid, gid) = spec.project, host_ids()
    home = {"type": "volume", "source": project.volume, "target": BOX_HOME}
    own = {"PIBOX_UID": str(uid), "PIBOX_GID": str(gid)}
    own["PIBOX_GITCONFIG"] = git.config_for_box(project.workspace, spec.covers.repository)
    return {
        "folder": str(project.workspace.folder),
        "variables": project.config.box.env | own,
        "mounts": [home, *spec.covers.mounts(), *granted_mounts(project)],
        "capabilities": capabilities(uid, serves_ssh=False),
        "options": spec.options(),
    }


def _require_honourable(project: Project, kind: str) -> None:
    config = project.config
    given = config.model_dump(exclude_defaults=True)
    for path in (key.split(".") for key in FORMATS[kind]):
        if given.get(path[0], {}).get(path[1]) if path[1:] else path[0] in given:
            raise project.refusal(path, f"cannot be honoured by {kind}, so nothing is exported")
    if kind == "kubernetes":
        for name in (name for name, package in config.packages.items() if package.dev):
            raise project.refusal(["packages", name, "dev"], "needs this machine's workspace, which a pod has not")
        if not str(config.box.gpus or 1).isdecimal():
            raise project.refusal(["box", "gpus"], "must be a number for kubernetes")
    if kind == "devcontainer":
        for key in (key for key, value in given.get("box", {}).items() if "${" in str(value)):
            raise project.refusal(["box", key], "has a ${, which a devcontainer.json cannot hold as text")


def _bytes(size: str) -> int:
    number, unit = re.findall(r"([\d.]+)(.)", size.lower())[0]
    return int(float(number) * 1024 ** ("kmgt".index(unit) + 1))
