"""Finds the user's SSH agent socket, as the engine sees it."""

import os
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.errors import StepFailed
from pibox.system.engine.docker_cli import Engine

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
