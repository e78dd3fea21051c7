"""How a project's container is made."""

import hashlib
import itertools
import json
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pibox import engine, machine, owned, relay
from pibox.box import covers, git, sealing, ssh_setup
from pibox.box.processes import IDLE_COMMAND
from pibox.box.state import LABEL, Box, Sharing
from pibox.config.mounts import parse_mount
from pibox.config.project import Project
from pibox.errors import BadInput
from pibox.image.build import Image
from pibox.seal.upstreams import box_variables
from pibox.targets.container import host_ids, run_options
from pibox.workspace import BOX_HOME

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spec:
    project: Project
    image: Image

    @cached_property
    def covers(self) -> covers.Covers:
        return covers.look(self.project.workspace, self.project.config.box.private, self.project.hidden)

    @property
    def sharing(self) -> Sharing:
        """The sidecar and models.json are on the volume, and are made from [ssh] and [seal]."""
        ssh, seal = self.project.ssh, box_variables(self.project.config).get("PIBOX_SEAL", "")
        return Sharing(self.image.id, ssh.model_dump_json(exclude_defaults=True) if ssh.is_used else "", seal)

    def was_used_for(self, box: Box) -> bool:
        found = box.image_id, box.label("spec"), box.label("folder")
        return found == (self.image.id, self._digest(), self.project.workspace.folder_id)

    def describes(self, box: Box) -> bool:
        return self.was_used_for(box) and not covers.fallen(box)

    def create(self, name: str) -> str:
        """The new container's id. It is not started."""
        project = self.project
        labels = {"workspace": project.workspace.folder, "volume": project.volume, "tag": self.image.tag}
        labels |= {"ssh": self.sharing.ssh, "box": project.workspace.box or "", "main": project.workspace.main_folder}
        labels |= {"seal": self.sharing.seal}
        labels |= {"user": "{}:{}".format(*host_ids()), "spec": self._digest(), "folder": project.workspace.folder_id}
        options = [*self.options(), *(f"--label={LABEL}.{key}={value}" for key, value in labels.items())]
        if ensure_volume(project):
            _point_to_orphans(project)
        self.covers.create_volumes()
        if self._mounts_relay_volume:
            relay.create_volume(project.workspace.name)
        with variables(project) as given:
            return engine.docker(
                "create", f"--name={name}", *given, *options, self.image.id, *IDLE_COMMAND, timeout=120
            )

    @property
    def _mounts_relay_volume(self) -> bool:
        return bool(self.project.config.seal) or self.project.ssh.keys == "agent"

    def _digest(self) -> str:
        return hashlib.sha256(
            json.dumps(
                [self.options(), self.project.config.box.env, self.sharing.ssh, self.covers.fingerprint]
            ).encode()
        ).hexdigest()

    def options(self) -> list[str]:
        box, root = self.project.config.box, str(self.project.workspace.folder)
        return [
            *run_options(*host_ids(), serves_ssh=True),
            *ssh_setup.container_options(self.project),
            *sealing.container_options(self.project),
            *([relay.mount_for_box(self.project.workspace.name)] if self._mounts_relay_volume else []),
            *([f"--memory={box.memory}"] if box.memory else []),
            *([f"--cpus={box.cpus}"] if box.cpus else []),
            *([f'--gpus="{box.gpus}"' if "," in str(box.gpus) else f"--gpus={box.gpus}"] if box.gpus else []),
            f"--env=PIBOX_GITCONFIG={git.config_for_box(self.project.workspace, self.covers.repository)}",
            f"--env=PIBOX_GITEXCLUDES={self.covers.git_excludes}",
            f"--workdir={root}",
            engine.mount_option(type="volume", source=self.project.volume, target=BOX_HOME),
            *self.covers.options(),
            *mount_options(self.project).values(),
        ]


def ensure_volume(project: Project) -> bool:
    """True where it had to be made."""
    return owned.create(owned.HOME_VOLUME, project.volume, str(project.workspace.main_folder))


def _point_to_orphans(project: Project) -> None:
    """A workspace that was moved gets a new volume, which looks as if its work were lost."""
    label = f"{LABEL}.workspace"
    volumes = engine.inspect_all("volume", engine.docker("volume", "ls", "--quiet", f"--filter=label={label}").split())
    rows = ((each["Name"], each["Labels"][label]) for each in volumes)
    orphans = (row for row in rows if row[1] and machine.current().real_path(row[1]) is None)
    for name, folder in itertools.islice(orphans, 3):
        command = shlex.join(["pibox", "import", name, "--map", f"{folder}={project.workspace.folder}"])
        log.info("This home is new. If this folder was %s, bring its work along with: %s", folder, command)


def granted_mounts(project: Project, *, read_only: bool = False) -> list[dict[str, str]]:
    return [
        {
            "type": "volume" if mount.is_volume else "bind",
            "source": mount.source if mount.is_volume else _source(project, mount.source),
            "target": mount.target,
            "readonly": str(read_only or mount.read_only).lower(),
        }
        for mount in map(parse_mount, project.config.box.mounts)
    ]


def mount_options(project: Project, *, read_only: bool = False) -> dict[str, str]:
    """For each entry of box.mounts, by its target."""
    return {mount["target"]: engine.mount_option(**mount) for mount in granted_mounts(project, read_only=read_only)}


def _source(project: Project, text: str) -> str:
    path = str(project.path_there(text))
    return machine.current().real_path(path) or path


@contextmanager
def variables(project: Project) -> Iterator[list[str]]:
    """The options that give a container box.env."""
    # A line break is more than an env file can hold.
    options = [f"--env={name}={value}" for name, value in project.config.box.env.items() if {*value} & {*"\r\n"}]
    lines = "".join(f"{name}={value}\n" for name, value in project.config.box.env.items() if not {*value} & {*"\r\n"})
    if not lines:
        yield options
        return
    with machine.current().private_file(lines.encode()) as file:
        yield [f"--env-file={file}", *options]


def require_startable(project: Project, *, only_look: bool = False) -> None:
    """Before a build, so that a slip in a path costs seconds. It makes the folders that get a mount."""
    ssh_setup.require_sound(project)
    sealing.require_sound(project)
    network = project.config.box.network
    if network not in ("bridge", "host", "none") and not engine.inspect("network", network):
        raise project.refusal(["box", "network"], "names a network that this engine does not have")
    if not machine.current().host and machine.docker_is_a_snap() and project.workspace.root.is_relative_to("/tmp"):
        message = f"Docker is installed as a snap, which has its own /tmp and cannot see {project.workspace.root}."
        raise BadInput("workspace-refused", message, "Move the project into your home directory.")
    for file in git.tracked(project.workspace, project.config.box.private) if project.config.box.private else ():
        raise project.refusal(["box", "private"], f"covers {file}, which git tracks. In the box it would look deleted")
    prepared = covers.look(project.workspace, project.config.box.private, project.hidden, prepare=not only_look)
    sealing.require_one_spelling(project, prepared)
    targets = {str(project.workspace.folder / path) for path in (".", *prepared.private, *prepared.hidden)}
    targets |= {mount.path for mount in prepared.repository.mounts}
    for index, mount in enumerate(map(parse_mount, project.config.box.mounts)):
        key: list[str | int] = ["box", "mounts", index]
        if not mount.is_volume:
            _require_source(project, key, project.path_there(mount.source))
        if mount.target in targets:
            raise project.refusal(key, f"goes to {mount.target}, where another mount is")
        targets.add(mount.target)


def _require_source(project: Project, key: list[str | int], source: Path) -> None:
    there, folder = machine.current(), project.workspace.folder
    if (real := there.real_path(str(source))) is None:
        raise project.refusal(key, f"names {source}, which does not exist on {there.label}")
    # Approvals hold where a link leads on this machine only.
    if there.host and source.is_relative_to(folder) and not Path(real).is_relative_to(folder):
        raise project.refusal(key, f"names {source}, which on {there.host} is a link out of the workspace")
