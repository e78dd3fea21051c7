"""A workspace's container. The fast path imports this module, so it must import nothing slow."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import NotRunning
from pibox.core.paths import BOX_HOME, state_folder
from pibox.project.workspace import RUN_PREFIX, Workspace
from pibox.system.engine import labels
from pibox.system.engine.objects import Container
from pibox.system.exec import Exec
from pibox.targets.box import mounts
from pibox.targets.protocol import Report, Status
from pibox_entry.mounts import mount_points

log = logging.getLogger(__name__)


class Sharing(NamedTuple):
    """Two boxes may run on one volume at the same time only if this is equal."""

    home: str  # a digest of what converge writes
    ssh: str
    seal: str  # without seal.allow, which only the gateway uses


class Update(NamedTuple):
    """What a box has been given since its start. See in_place.py."""

    box_id: str
    tag: str  # of the image that it now stands for. It is empty while files are being copied
    home: str
    system: str
    has_programs: bool  # otherwise it got only defaults


def update_file(name: str) -> Path:
    return state_folder() / "in-place" / f"{name}.json"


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
        return Sharing(self.update.home if self.update else self.label("home"), self.label("ssh"), self.label("seal"))

    @property
    def update(self) -> Update | None:
        with suppress(OSError, ValueError, TypeError):
            found = Update(*json.loads(update_file(self.name).read_bytes()))
            return found if found.box_id == self.id else None
        return None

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


def masks_of(box: Box) -> list[str]:
    """A label has them, because an engine may report any name for a mount's source. On WSL 2 it is a hash."""
    return list(json.loads(box.label("hidden") or "[]"))


def nearest_to(box: Box, folder: Path) -> Path:
    """Returns `folder`, or the private or hidden folder above it if the box does not have it."""
    volumes = [mount.target for mount in box.mounts if mount.type == "volume"]
    cover = next((up for up in folder.parents if str(up) in (*volumes, *masks_of(box))), None)
    if not cover or not box.as_user.run("test", "-d", str(folder), check=False).status:
        return folder
    log.warning("The box has no %s, so this starts in %s.", folder, cover)
    return cover


def warn_of_unhidden_paths(box: Box) -> None:
    masks = masks_of(box)
    for path in missing_mounts(box) if masks else ():
        if path in masks and box.engine.machine.real_path(path):
            log.warning(
                "%s is no longer hidden: it was replaced, which removed the mount that hid it. The agent may have read "
                "it, so rotate its secrets. `%s` hides it again.",
                path,
                advise("recreate"),
            )


def nested_mounts(box: Box, folder: Path | None = None) -> list[str]:
    """Returns the paths inside the workspace at which the container was given a mount."""
    return [mount.target for mount in box.mounts if mount.target.startswith(f"{folder or box.label('workspace')}/")]


def missing_mounts(box: Box, folder: Path | None = None) -> list[str]:
    """Returns the mounts that the box has lost. A mount is lost when its path is deleted or replaced on the host."""
    return without_mount(box, nested_mounts(box, folder)) if box.running else []


def without_mount(box: Box, paths: list[str]) -> list[str]:
    """Returns the paths at which a box that runs has no mount now. The guard may have added some."""
    if not paths:
        return []
    table = b""
    if not box.engine.machine.host:
        with suppress(OSError):
            table = Path(f"/proc/{box.pid}/mountinfo").read_bytes()
    if box.id.encode() not in table:  # the engine is on another machine, or in a virtual one
        table = box.engine.run("exec", box.id, "cat", "/proc/self/mountinfo").stdout
    mounted = mount_points(table)
    missing = [path for path in paths if path not in mounted]
    # On a disk that ignores case, the table has a folder as it was last spelled.
    pairs = [mounts.Alias(path, each) for path in missing for each in mounted if mounts.look_alike(path, each)]
    respelled = {alias.path for alias in mounts.same_in(box.engine.exec_in(box.id), pairs)}
    return [path for path in missing if path not in respelled]
