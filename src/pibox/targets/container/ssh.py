"""Gives a box what [ssh] grants: the user's files, their agent, and a way to this machine's sshd."""

import os
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.errors import StepFailed
from pibox.core.mutex import flock
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.system.engine import Engine
from pibox.system.engine.objects import Mount
from pibox.targets.container import host_sshd, relay, ssh_bundle
from pibox.targets.container.box import Box
from pibox_ssh.spec import BUNDLE, FOLDER, RUNTIME

# Docker Desktop and OrbStack run the engine in a virtual machine, and offer the host's agent there, as root:root 0660.
IN_THE_VM = "/run/host-services/ssh-auth.sock"


class Socket(NamedTuple):
    path: str  # on the engine's host
    group: int  # the relay joins this group to open the socket, whose mode is never changed
    identity: str  # differs once another socket has taken the path


def agent_socket(engine: Engine) -> Socket:
    path = inputs.variable("SSH_AUTH_SOCK") or ""
    inputs.watch(Path(path or os.devnull))
    if sys.platform == "darwin" or (engine.info.host_in_a_vm and not _is_wsl()):
        return Socket(IN_THE_VM, group=0, identity=path)
    found = os.stat(path) if os.path.exists(path) else None
    if found is None or not stat.S_ISSOCK(found.st_mode):
        cause = f"SSH_AUTH_SOCK is {path}, which is not a socket" if path else "SSH_AUTH_SOCK is not set"
        hint = 'Start one with: eval "$(ssh-agent)" && ssh-add'
        raise StepFailed("no-agent", f'ssh.keys is "agent", but no SSH agent is running: {cause}.', hint)
    return Socket(os.path.realpath(path), found.st_gid, f"{found.st_ino}:{found.st_ctime_ns}")


def _is_wsl() -> bool:
    """Whether this is WSL, where Docker Desktop can mount the distribution's own sockets."""
    return inputs.variable("WSL_DISTRO_NAME") is not None


@dataclass
class Prepared:
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def mounts(project: ApprovedProject) -> list[Mount]:
    folders = {BUNDLE: ssh_bundle.folder_of(project)} if project.ssh.is_used else {}
    if project.ssh.keys == "mount":
        folders[FOLDER] = project.real_path(project.host_path(project.ssh.dir))
    return [Mount("bind", str(source), target, read_only=True) for target, source in folders.items()]


def require_valid(project: ApprovedProject) -> None:
    ssh, folder = project.ssh, project.host_path(project.ssh.dir)
    if ssh.keys == "mount" and not folder.is_dir():
        raise project.refusal(["ssh", "dir"], f"is {folder}, which is not a folder")
    if ssh.keys != "none" and project.workspace.agent_can_change(folder):
        raise project.refusal(["ssh", "dir"], "is inside the workspace, where the agent can read and change it")
    if ssh.host_access and not ssh_bundle.spec_of(project).host_user:
        raise project.refusal(["ssh", "host_access"], "needs ssh.host_user, because your user id has no name")
    if ssh.host_access and project.config.box.network == "none":
        raise project.refusal(["ssh", "host_access"], 'needs a network, and box.network is "none"')


def prepare(project: ApprovedProject) -> Prepared:
    """Prepares the SSH files and the agent's relay. A missing agent is reported, but does not stop the box."""
    ssh, name = project.ssh, project.workspace.name
    if not (
        ssh.is_used or ssh_bundle.folder_of(project).exists()
    ):  # an old one is emptied, since a busy box may have it
        return Prepared()
    with flock(project.workspace.state / "ssh.lock", "the SSH files"):  # its boxes share the bundle
        found = ssh_bundle.write_bundle(project)
    prepared = Prepared(found.notes)
    if ssh.keys == "agent":
        try:
            relay_agent(project.engine, name, agent_socket(project.engine), lambda: tools_image(project))
        except StepFailed as error:
            prepared.problems.append(f"{error.message} {error.hint}".strip())
    return prepared


def end_connections(box: Box) -> None:
    """Closes the box's shared connections, through which a new command could still log in without any key."""
    script = f'for socket in {RUNTIME}/cm/*; do ssh -F /dev/null -S "$socket" -O stop any; done 2>/dev/null; true'
    box.as_user.run("sh", "-c", script)


def relay_agent(engine: Engine, box: str, socket: Socket, image: Callable[[], str]) -> None:
    helper = relay.Relay(
        box,
        relay.AGENT,
        [(relay.serving_socket("agent"), "UNIX-CONNECT:/host.sock")],
        identity=socket.identity,
        mounts=[Mount("bind", socket.path, "/host.sock")],
        extra=[f"--group-add={socket.group}"],
    )
    relay.ensure(engine, helper, image)
    relay.require_answer(engine, helper, socket.path)


def host_obstacle(project: ApprovedProject, box: Box) -> host_sshd.Obstacle | None:
    if not project.ssh.host_access:
        return None
    # host-gateway is the default bridge's address, whatever network the box is on.
    bridge = project.engine.api.network("bridge")
    gateway = bridge.gateway if bridge and bridge.gateway else next(iter(box.gateways), None)
    arguments = project.ssh.host_port, None if project.config.box.network == "host" else gateway
    # Only a failure is recorded. Otherwise every command would leave a line in the log of a working sshd.
    return host_sshd.obstacle(*arguments) and inputs.read(host_sshd.obstacle, *arguments)
