"""A workspace's container. The fast path imports this module, so it must import nothing slow."""

from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import NotRunning
from pibox.core.paths import BOX_HOME
from pibox.project.workspace import RUN_PREFIX, Workspace
from pibox.system.engine import labels
from pibox.system.engine.objects import Container
from pibox.system.exec import Exec
from pibox.targets.protocol import Report, Status


class Sharing(NamedTuple):
    """Two boxes may run on one volume at the same time only if this is equal."""

    home: str  # a digest of what converge writes
    ssh: str
    seal: str  # without seal.allow, which only the gateway uses


class Box(Container):
    def label(self, name: str) -> str:
        return self.labels.get(f"{labels.PREFIX}.{name}", "")

    @property
    def is_run(self) -> bool:
        return self.label("box").startswith(RUN_PREFIX)

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.label("checkpoints"))

    @property
    def user(self) -> tuple[int, int]:
        uid, gid = map(int, self.label("user").split(":"))
        return uid, gid

    @property
    def as_user(self) -> Exec:
        return self.as_user_in(BOX_HOME)

    def as_user_in(self, workdir: str, session: str = "-") -> Exec:
        return self.engine.exec_as(self.user, self.id, workdir, session)

    @property
    def by_name(self) -> Exec:
        """Like `as_user`, and it also leads to a box that replaces this one."""
        return self.engine.exec_as(self.user, self.name)

    @property
    def sharing(self) -> Sharing:
        return Sharing(self.label("home"), self.label("ssh"), self.label("seal"))

    def has_home(self, volume: str) -> bool:
        return any((each.source, each.target) == (volume, BOX_HOME) and not each.read_only for each in self.mounts)


def keeper_name(box: str) -> str:
    return f"{box}-keeper"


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
