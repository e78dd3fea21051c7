"""A workspace's container. The fast path imports this module, so it must import nothing slow."""

import json
from typing import Any, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import NotRunning
from pibox.core.paths import BOX_HOME, CONVERGE
from pibox.project.workspace import RUN_PREFIX, Workspace
from pibox.system.engine import labels
from pibox.system.engine.objects import Container
from pibox.system.engine.user_exec import UserExec
from pibox.targets.protocol import Report, Status


class Sharing(NamedTuple):
    """Two boxes may run on one volume at the same time only if this is equal."""

    home: str  # a digest of what converge writes. For an image of the first release, its id
    ssh: str
    seal: str  # without seal.allow, which only the gateway uses


class Box(Container):
    def label(self, name: str) -> str:
        return self.labels.get(f"{labels.PREFIX}.{name}", "")

    @property
    def is_run(self) -> bool:
        return self.label("box").startswith(RUN_PREFIX)

    def has_feature(self, name: str) -> bool:
        return name in self.labels.get(labels.FEATURES, "").split()

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.label("checkpoints"))

    @property
    def as_user(self) -> UserExec:
        uid, gid = map(int, self.label("user").split(":"))
        return UserExec(self.id, uid, gid)

    @property
    def sharing(self) -> Sharing:
        return Sharing(self.label("home") or self.image_id, self.label("ssh"), self.label("seal"))

    def has_home(self, volume: str) -> bool:
        return any((each.source, each.target) == (volume, BOX_HOME) and not each.read_only for each in self.mounts)


def keeper_name(box: str) -> str:
    return f"{box}-keeper"


def python_running(statement: str) -> list[str]:
    """Returns a command for one of pibox's images, which runs Python code that imports pibox_entry."""
    return [
        "/usr/bin/python3",
        "-IS",
        "-X",
        "utf8",
        "-c",
        f"import sys; sys.path.append('/opt/pibox/lib'); {statement}",
    ]


def not_running(workspace: Workspace, box: Container | None) -> NotRunning:
    named = f" named {workspace.box}" if workspace.box else ""
    found = f"The box{named} of {workspace.folder} is {box.state}." if box else f"{workspace.folder} has no box{named}."
    return NotRunning("box-stopped" if box else "box-absent", found, f"Run: {advise('up')}")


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


def converge(box: Box, command: str = "apply") -> Report:
    return Report(**run_converge(box, command))


def run_converge(box: Box, command: str, *arguments: str) -> dict[str, Any]:
    """Runs one of the commands in pibox_entry.commands."""
    return dict(json.loads(box.as_user.run(CONVERGE, command, *arguments)))
