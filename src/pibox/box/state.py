"""What the engine says of a workspace's box."""

import json
import re
import time
from typing import Any, NamedTuple

from pibox import engine
from pibox.errors import Unreachable
from pibox.targets.container import Container
from pibox.workspace import BOX_HOME, Workspace

LABEL = "dev.pibox"
IDLE_COMMAND = ("/bin/sleep", "infinity")
DETACHED = "tmux -L pibox-detached"  # it outlives its pi, to keep the last screen
Report = dict[str, list[str]]  # of a converge: its changes, notes and problems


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
    def running(self) -> bool:
        return str(self.details["State"]["Status"]) == "running"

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
        engine.docker("stop", self.id, timeout=120)

    def work(self) -> list[str]:
        """The commands that someone runs in it. Two looks, since a health check comes and goes."""
        first = self._processes() if self.running else {}
        if first:
            time.sleep(0.3)
        return (
            [
                command.partition("/suspendable ")[2] or command
                for pid, command in self._processes().items()
                if pid in first
            ]
            if first
            else []
        )

    def _processes(self) -> dict[str, str]:
        # Podman counts process ids inside the container, and Docker outside.
        is_podman = engine.program() == "podman"
        columns, init = (
            (["pid", "ppid", "args"], "1")
            if is_podman
            else (["-o", "pid,ppid,args"], str(self.details["State"]["Pid"]))
        )
        rows = [line.strip().split(None, 2) for line in engine.docker("top", self.id, *columns).splitlines()[1:]]
        idle = next((pid for pid, parent, command in rows if (parent, command) == (init, " ".join(IDLE_COMMAND))), None)
        # An SSH master waits for hours, with a child for each jump. A command that uses it shows by itself.
        resting = {
            pid for pid, _, command in rows if command.startswith("ssh: ") and command.rstrip().endswith("[mux]")
        }
        resting |= {pid for pid, _, command in rows if re.match(r"(\S*/)?ssh .*-W ", command)}
        resting |= {pid for pid, parent, _ in rows if parent in resting}
        resting |= {pid for pid, parent, command in rows if parent == init and command.startswith(DETACHED)}
        return {pid: command for pid, _, command in rows if pid not in {init, idle, *resting}}


class Status(NamedTuple):
    workspace: Workspace
    box: Box | None
    volume: str
    stale: bool
    image: dict[str, str] | None
    report: Report

    @property
    def state(self) -> str:
        return "absent" if self.box is None else "running" if self.box.running else "stopped"

    def noting(self, notes: list[str], problems: list[str]) -> "Status":
        """With what the host found, beside what the box did."""
        more = {"changes": [], "notes": notes, "problems": problems}
        return self._replace(report={kind: list(dict.fromkeys(self.report[kind] + more[kind])) for kind in more})

    @classmethod
    def of(cls, workspace: Workspace, box: Box, report: Report, *, stale: bool = False) -> "Status":
        return cls(workspace, box, box.label("volume"), stale, {"id": box.image_id, "tag": box.label("tag")}, report)


def find_box(name: str) -> Box | None:
    details = engine.inspect("container", name)
    return Box(details) if details else None


def existing_box(workspace: Workspace, *, running: bool = False) -> Box:
    box = find_box(workspace.name)
    if box is None or (running and not box.running):
        found = f"The box of {workspace.folder} is stopped." if box else f"{workspace.folder} has no box."
        raise Unreachable("box-stopped" if box else "box-absent", found, "Run: pibox up")
    return box


def converge(box: Box, command: str = "apply", *arguments: str) -> dict[str, Any]:
    """`command` is one of pibox_entry.commands."""
    return dict(json.loads(box.target.run("/opt/pibox/bin/converge", command, *arguments)))
