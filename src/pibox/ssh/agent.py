"""Where the engine can reach the host's SSH agent."""

import os
import stat
import sys

from pibox import engine
from pibox.errors import StepFailed
from pibox.relay import Socket

# Docker Desktop and OrbStack run the engine in a virtual machine, and offer the host's agent there, as root:root 0660.
IN_THE_VM = "/run/host-services/ssh-auth.sock"


def agent_socket() -> Socket:
    system = engine.docker("info", "--format={{.OperatingSystem}}")
    if sys.platform == "darwin" or (system.startswith(("Docker Desktop", "OrbStack")) and not _is_wsl()):
        return Socket("agent", IN_THE_VM, group=0, identity=os.environ.get("SSH_AUTH_SOCK", ""))
    path = os.environ.get("SSH_AUTH_SOCK", "")
    found = os.stat(path) if os.path.exists(path) else None
    if found is None or not stat.S_ISSOCK(found.st_mode):
        cause = f"SSH_AUTH_SOCK names {path}, which is no socket" if path else "SSH_AUTH_SOCK is not set"
        hint = 'Start one with: eval "$(ssh-agent)" && ssh-add'
        raise StepFailed("no-agent", f'ssh.keys is "agent", and the host has no agent: {cause}.', hint)
    return Socket("agent", os.path.realpath(path), found.st_gid, f"{found.st_ino}:{found.st_ctime_ns}")


def _is_wsl() -> bool:
    """There Docker Desktop mounts the distribution's own sockets."""
    return "WSL_DISTRO_NAME" in os.environ
