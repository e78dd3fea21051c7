"""What the engine says of a workspace's box."""

import json
from typing import Any, NamedTuple

from pibox import engine, owned
from pibox.box import processes
from pibox.errors import NotRunning, StepFailed
from pibox.target import Report, Status
from pibox.targets.container import Container
from pibox.workspace import BOX_HOME, Workspace

LABEL = "dev.pibox"


class Sharing(NamedTuple):
    """Boxes run together on one volume only where this is equal."""

    image_id: str
    ssh: str
    seal: str  # without `allow`, which is with the gateway


class Box(NamedTuple):
    details: dict[str, Any]  # from `docker inspect`

    @property
    def id(self) -> str:
        return str(self.details["Id"])

    @property
    def name(self) -> str:
        return str(self.details["Name"]).lstrip("/")

    @property
    def image_id(self) -> str:
        return str(self.details["Image"])

    @property
    def state(self) -> str:
        """One of running, paused and stopped."""
        status = str(self.details["State"]["Status"])
        return status if status in ("running", "paused") else "stopped"

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def run_id(self) -> str:
        """Differs after each start."""
        return f"{self.id} {self.details['State']['StartedAt']}"

    def label(self, name: str) -> str:
        return str((self.details["Config"]["Labels"] or {}).get(f"{LABEL}.{name}", ""))

    @property
    def target(self) -> Container:
        uid, gid = map(int, self.label("user").split(":"))
        return Container(self.id, uid, gid)

    @property
    def sharing(self) -> Sharing:
        return Sharing(self.image_id, self.label("ssh"), self.label("seal"))

    def has_home(self, volume: str) -> bool:
        return any(m.get("Name") == volume and m["Destination"] == BOX_HOME and m["RW"] for m in self.details["Mounts"])

    def stop(self) -> None:
        if self.state == "paused":  # Podman does not stop a paused container
            engine.run("unpause", self.id)
        engine.docker("stop", self.id, timeout=120)

    def work(self) -> list[str]:
        """Returns the commands that someone runs in the box, or ran in it when it was paused."""
        return [] if self.state == "stopped" else processes.work_in(self.details)


def box_status(
    workspace: Workspace,
    box: Box | None,
    report: Report,
    *,
    stale: bool = False,
    tag: str = "",
    volume: str = "",
    image: dict[str, str] | None = None,
) -> Status:
    """`volume` and `image` are what a new box would get. They are used only if there is no box."""
    if box:
        volume, image = box.label("volume"), {"id": box.image_id, "tag": tag or box.label("tag")}
    rows = [
        ("box", f"{box.name}, {box.state}{', out of date' if stale else ''}" if box else "absent"),
        ("image", image["tag"] if image else "not built"),
        ("volume", volume),
    ]
    container = {"id": box.id, "name": box.name} if box else None
    fields = {"box": workspace.box, "container": container, "image": image, "volume": {"name": volume}}
    return Status(workspace, box.state if box else "absent", stale, report, rows, fields)


def find_container(name: str) -> Box | None:
    """Finds any container, also one that pibox did not create."""
    details = engine.inspect("container", name)
    return Box(details) if details else None


def find_box(workspace: Workspace) -> Box | None:
    box = find_container(workspace.name)
    if box and owned.label_of(owned.BOX, box.details) is None:
        message = f"A container that pibox did not create has the name of this workspace's box, {box.name}."
        hint = f"pibox leaves it alone. To free the name, run: {engine.program()} rename {box.name} NEW_NAME"
        raise StepFailed("name-taken", message, hint)
    return box


def existing_box(workspace: Workspace, *, running: bool = False) -> Box:
    box = find_box(workspace)
    if box is None or (running and not box.running):
        found = f"The box of {workspace.folder} is {box.state}." if box else f"{workspace.folder} has no box."
        raise NotRunning("box-stopped" if box else "box-absent", found, "Run: pibox up")
    return box


def converge(box: Box, command: str = "apply") -> Report:
    return Report(**run_converge(box, command))


def run_converge(box: Box, command: str, *arguments: str) -> dict[str, Any]:
    """Runs one of the commands in pibox_entry.commands."""
    return dict(json.loads(box.target.run("/opt/pibox/bin/converge", command, *arguments)))
