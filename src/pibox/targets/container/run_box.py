"""The box of a run. It has three volumes: a copy of the user's pi set-up, a private clone, and the run's own files."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pibox.core.errors import BadInput, StepFailed
from pibox.core.process import time_limit
from pibox.image.build import Image
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.mounts import parse_mount
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import docker_api, docker_cli, labels, owned
from pibox.system.engine.objects import Mount
from pibox.targets.container import replacement
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import find_box
from pibox.targets.container.mounts import git
from pibox.targets.container.network import request_log, spending
from pibox.targets.container.readonly_helper import readonly_helper
from pibox.targets.container.requirements import require_startable
from pibox.targets.container.services import data as service_data
from pibox.targets.container.session import session_in
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.start import start
from pibox.targets.container.volume.helper import PYTHON, Helper, pi_folders
from pibox.targets.container.volume.mutex import volume_mutex
from pibox.targets.protocol import Build
from pibox_entry.runs.folder import IN_A_HELPER, Task

MAIN = "import sys; sys.path.append('/opt/pibox/lib'); from pibox_entry.runs.commands import main; main()"
COMMAND = (PYTHON, "-IS", "-X", "utf8", "-c", MAIN)
DELIVERY_TIME = 3600
VOLUMES = ("home", "clone", "state")


def require_runnable(project: ApprovedProject) -> None:
    if project.config.services and project.config.box_network == "host":
        message = 'With network = "host", a run would use the services of your own box, and change their data.'
        raise BadInput("config", message, "Remove box.network. To reach a port of your machine, use box.host_ports.")
    require_startable(_project_in(project.workspace.for_run("any"), project))
    with volume_mutex(project.volume):  # so that no run copies a half-restored home
        pass


def _project_in(workspace: Workspace, project: ApprovedProject) -> ApprovedProject:
    """Each mount through which the run could write the user's repository or home volume becomes read-only."""
    own = [project.workspace.folder, *(Path(each.source) for each in git.look(project.workspace).mounts)]
    mounts = []
    for text in project.config.box.mounts:
        mount = parse_mount(text)
        path = Path(machine.real_path(str(project.path_there(mount.source))) or "/")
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
            owned.create_volume(labels.RUN, self.volume(kind), self.workspace.name)
        helper = readonly_helper(project, build.id, *self._in_a_helper(*VOLUMES))
        with helper.running([*COMMAND, "prepare"], stdin=subprocess.PIPE) as running, pack.open("rb") as file:
            assert running.process.stdin
            running.process.stdin.write(json.dumps(task._asdict()).encode() + b"\n")
            shutil.copyfileobj(file, running.process.stdin)

    @contextmanager
    def started(self, project: ApprovedProject, build: Build) -> Iterator[None]:
        """Starts the box, its services and on_create. After the block, it sets the agent to work."""
        running = start(BoxSpec(_project_in(self.workspace, project), Image(build.id, build.tag)), force=True)
        if problems := running.converged().report.problems:
            retrying = " The next pibox command tries it again."
            raise StepFailed("box-start", " ".join(problems).replace(retrying, ""))
        yield
        with session_in(running.box, self.workspace.folder, [*COMMAND, "start"], running.keys, False) as session:
            docker_cli.run(*session.command[1:], timeout=120)

    def status(self, box: Box) -> tuple[bool, Any]:
        """Returns whether the runner is at work, and its progress. The agent can write both."""
        with self._reading(box, "status") as output, suppress(ValueError, KeyError, TypeError):
            found = json.loads(output.read(2**20))
            return bool(found["is_running"]), found["progress"]
        again = self.find()  # a box that is only too busy to answer must not be ended
        return bool(again and again.state != "stopped"), {}

    def say(self, box: Box, message: str) -> bool:
        """Returns whether the agent has taken it."""
        command = [*box.as_user._replace(workdir="/").prefix(["--interactive"])[1:], *COMMAND, "say"]
        return docker_cli.run(*command, stdin=message.encode("utf-8", "replace"), check=False).text == "true"

    @contextmanager
    def log(self, box: Box, *, follow: bool) -> Iterator[subprocess.Popen[bytes]]:
        with self._exec(box, "log", *(["follow"] if follow else [])) as client:
            yield client

    @contextmanager
    def _reading(self, box: Box, command: str) -> Iterator[IO[bytes]]:
        with self._exec(box, command) as client:
            assert client.stdout
            with time_limit(docker_cli.ANSWER_TIME, client.kill):
                yield client.stdout

    @contextmanager
    def _exec(self, box: Box, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        quiet, command = subprocess.DEVNULL, [*box.as_user._replace(workdir="/").prefix(), *COMMAND, *arguments]
        with machine.current().spawn(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as client:
            try:
                yield client
            finally:
                client.terminate()

    def halt(self) -> None:
        """Stops the box, and with it the agent. Its volumes stay."""
        if (box := self.find()) and box.state != "stopped":
            docker_api.stop(box)

    @contextmanager
    def delivery(self, box: Box) -> Iterator[IO[bytes]]:
        with self._exec(box, "collect-here", str(self.workspace.folder)) as client:
            assert client.stdout
            with time_limit(DELIVERY_TIME, client.kill):
                yield client.stdout
                if client.wait():
                    raise StepFailed("run", "Its box stopped while it was sending that.")

    @contextmanager
    def results(self, project: ApprovedProject, image: str) -> Iterator[IO[bytes]]:
        """Yields what `collect` prints. git runs there, in a helper with no network and nothing of the user's."""
        if not all(docker_api.volume(self.volume(kind)) for kind in ("clone", "state")):
            raise StepFailed("run-lost", "Its volumes have been deleted.")
        home = self.volume("home") if docker_api.volume(self.volume("home")) else None
        usable = image if docker_api.image(image) else tools_image(project)
        helper = Helper(usable, home, self._in_a_helper("clone", "state"), pi_folders(project))
        with helper.running([*COMMAND, "collect"]) as running:
            assert running.process.stdout
            yield running.process.stdout

    def denied_hosts(self, *, is_sealed: bool) -> list[str]:
        rows = request_log.rows(self.workspace) if is_sealed else []
        return [f"{row.host}:{row.port}" for row in rows if row.verdict == "denied"]

    def metered_cost(self, image: str) -> float:
        """Returns what the gateway has counted for this run, which is nothing without --max-cost."""
        return spending.spent_by_run(self.workspace, image) or 0

    def remove(self, *, keep_clone: bool = False) -> None:
        name = self.workspace.name
        owned.remove_abandoned()
        replacement.Replacement.settle_abandoned(workspace=name)
        replacement.remove_box(self.workspace)
        for volume in service_data.of_box(name).values():
            owned.remove_volume(labels.SERVICE_DATA, volume)
        for kind in (kind for kind in VOLUMES if kind != "clone" or not keep_clone):
            owned.remove_volume(labels.RUN, self.volume(kind))
        shutil.rmtree(self.workspace.box_state, ignore_errors=True)
