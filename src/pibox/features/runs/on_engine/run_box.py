"""The box of a run. It has three volumes: a copy of the user's pi set-up, a private clone, and the run's own files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pibox.core.errors import BadInput, StepFailed
from pibox.image.build import BuiltImage
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_mount
from pibox.project.workspace import Workspace
from pibox.system.engine import ANSWER_TIME, labels, owned
from pibox.system.engine.objects import Mount
from pibox.system.exec import Stream
from pibox.targets.box import git
from pibox.targets.container import replacement, running_gateway, services, spending
from pibox.targets.container.box import Box
from pibox.targets.container.helper import Helper, pi_folders
from pibox.targets.container.instance import session_in
from pibox.targets.container.lookup import find_box, work_in
from pibox.targets.container.rehearsal import readonly_helper
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.start import start
from pibox.targets.container.volume import volume_mutex
from pibox.targets.protocol import Build
from pibox_entry.protocol import PROGRAM
from pibox_entry.runs.folder import IN_A_HELPER, Task

DELIVERY_TIME = 3600
VOLUMES = ("home", "clone", "state")


def require_runnable(project: ApprovedProject) -> None:
    if project.config.services and project.config.box_network == "host":
        message = 'With network = "host", a run would use the services of your own box, and change their data.'
        raise BadInput("config", message, "Remove box.network. To reach a port of your machine, use box.host_ports.")
    require_startable(_project_in(project.workspace.for_run("any"), project))
    with volume_mutex(project.engine, project.volume):  # so that no run copies a half-restored home
        pass


def _project_in(workspace: Workspace, project: ApprovedProject) -> ApprovedProject:
    """Each mount through which the run could write the user's repository or home volume becomes read-only."""
    own = [project.workspace.folder, *(Path(each.source) for each in git.look(project.workspace).mounts)]
    mounts = []
    for text in project.config.box.mounts:
        mount = parse_mount(text)
        path = Path(project.machine.watched_path(str(project.path_there(mount.source))) or "/")
        overlaps = any(path.is_relative_to(each) or each.is_relative_to(path) for each in own)
        is_guarded = mount.source == project.volume if mount.is_volume else overlaps
        mounts.append(f"{mount.source}:{mount.target}:ro" if is_guarded else text)
    return project.for_run(workspace, mounts)


class RunBox:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace.for_run(name)

    def volume(self, kind: str) -> str:
        return f"{self.workspace.name}-{kind}"

    def find(self) -> Box | None:
        return find_box(self.workspace)

    def _in_a_helper(self, *kinds: str) -> list[Mount]:
        return [Mount("volume", self.volume(kind), f"{IN_A_HELPER}/{kind}", no_copy=True) for kind in kinds]

    def fill(self, project: ApprovedProject, build: Build, task: Task, pack: Path) -> None:
        for kind in VOLUMES:
            owned.create_volume(project.engine, labels.RUN, self.volume(kind), self.workspace.name)
        place = readonly_helper(project, build.id, *self._in_a_helper(*VOLUMES)).reading
        with place.stream(*place.command("run.prepare"), stdin=True) as helper, pack.open("rb") as file:
            helper.stdin.write(json.dumps(task._asdict()).encode() + b"\n")
            shutil.copyfileobj(file, helper.stdin)

    @contextmanager
    def started(self, project: ApprovedProject, build: Build) -> Iterator[None]:
        """Starts the box, its services and on_create. After the block, it sets the agent to work."""
        running = start(BoxSpec(_project_in(self.workspace, project), BuiltImage(build.id, build.tag)), force=True)
        if problems := running.converged().report.problems:
            raise StepFailed("box-start", " ".join(problems))
        yield
        with session_in(running.box, self.workspace.folder, [PROGRAM, "run.start"], running.keys, False) as session:
            project.engine.run(*session.command[1:], timeout=120)

    def status(self, box: Box) -> tuple[bool, Any]:
        """Returns whether the runner is at work, and its progress. The agent can write both."""
        if not box.speaks_our_protocol:  # its work is still fetched once it has ended
            return bool(work_in(box)), {}
        with self._stream(box, "run.status", timeout=ANSWER_TIME) as client, suppress(ValueError, KeyError, TypeError):
            found = json.loads(client.stdout.read(2**20))
            return bool(found["is_running"]), found["progress"]
        again = self.find()  # a box that is only too busy to answer must not be ended
        return bool(again and again.state != "stopped"), {}

    def say(self, box: Box, message: str) -> bool:
        """Returns whether the agent has taken it."""
        with suppress(StepFailed):  # the box may just be ending
            return box.as_user_in("/").call("run.say", message=message.encode("utf-8", "replace").decode()) is True
        return False

    def log(self, box: Box, *, follow: bool, timeout: float | None = None) -> AbstractContextManager[Stream]:
        return self._stream(box, "run.log", *(["follow"] if follow else []), timeout=timeout)

    def _stream(self, box: Box, *command: str, timeout: float | None) -> AbstractContextManager[Stream]:
        return box.as_user_in("/").stream(PROGRAM, *command, timeout=timeout, check=False)

    def halt(self) -> None:
        """Stops the box, and with it the agent. Its volumes stay."""
        if (box := self.find()) and box.state != "stopped":
            self.workspace.engine.api.stop(box)

    @contextmanager
    def delivery(self, box: Box) -> Iterator[IO[bytes]]:
        with self._stream(box, "run.collect-here", str(self.workspace.folder), timeout=DELIVERY_TIME) as client:
            yield client.stdout
            if client.wait():
                raise StepFailed("run", "Its box stopped while it was sending that.")

    @contextmanager
    def results(self, project: ApprovedProject, image: str) -> Iterator[IO[bytes]]:
        """Yields what `collect` prints. git runs there, in a helper with no network and nothing of the user's."""
        if not all(project.engine.api.volume(self.volume(kind)) for kind in ("clone", "state")):
            raise StepFailed("run-lost", "Its volumes have been deleted.")
        home = self.volume("home") if project.engine.api.volume(self.volume("home")) else None
        usable = image if project.engine.api.own_image(image) else tools_image(project)
        place = Helper(project.engine, usable, home, self._in_a_helper("clone", "state"), pi_folders(project)).reading
        with place.stream(*place.command("run.collect")) as helper:
            yield helper.stdout

    def denied_hosts(self, *, is_sealed: bool) -> list[str]:
        rows = running_gateway.logged_requests(self.workspace) if is_sealed else []
        return [f"{row.host}:{row.port}" for row in rows if row.verdict == "denied"]

    def metered_cost(self, image: str) -> float:
        """Returns what the gateway has counted for this run, which is nothing without --max-cost."""
        return spending.spent_by_run(self.workspace, image) or 0

    def remove(self, *, keep_clone: bool = False) -> None:
        name = self.workspace.name
        owned.remove_abandoned(self.workspace.engine)
        replacement.Replacement.recover_abandoned(self.workspace.engine, workspace=name)
        replacement.remove_box(self.workspace)
        for volume in services.data_volumes(self.workspace.engine, name).values():
            owned.remove_volume(self.workspace.engine, labels.SERVICE_DATA, volume)
        for kind in (kind for kind in VOLUMES if kind != "clone" or not keep_clone):
            owned.remove_volume(self.workspace.engine, labels.RUN, self.volume(kind))
        shutil.rmtree(self.workspace.box_state, ignore_errors=True)
