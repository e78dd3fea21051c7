"""What the host says about its SSH set-up, and where a box finds it."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

BUNDLE = "/run/pibox/ssh"  # spec.json, and under files/ the host's config files and public keys at their host paths
FOLDER = "/run/pibox/ssh-dir"  # with keys = "mount", the host's whole folder
RUNTIME = "/dev/shm/pibox/ssh"  # in memory, and the container's own: nothing here reaches the volume
SYSTEM_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")


class Spec(NamedTuple):
    keys: str = "none"
    dir: str = "/host/.ssh"
    home: str = "/host"
    user: str | None = None  # who ssh logs in as where a config names nobody
    workspace: str | None = None
    include: tuple[str, ...] = ()
    control_persist: str = "4h"
    host_address: str | None = None  # set with host_access
    host_user: str | None = None
    host_port: int = 22
    system_known_hosts: tuple[str, ...] = ()

    @property
    def configs(self) -> list[str]:
        return [*self.include, *([f"{self.dir}/config"] if self.keys != "none" else [])]


class Layout(NamedTuple):
    """The box's side."""

    home: str
    bundle: str = BUNDLE
    folder: str = FOLDER
    runtime: str = RUNTIME
    system_config: str = "/etc/ssh/ssh_config.debian"

    @property
    def local(self) -> str:
        return f"{self.home}/.ssh-local"

    @property
    def sidecar(self) -> str:
        return f"{self.local}/config"

    @property
    def known_hosts(self) -> str:
        return f"{self.local}/known_hosts"

    @property
    def users_config(self) -> str:
        """Includes the user's configs, and none of the sidecar's defaults."""
        return f"{self.runtime}/users-config"

    @property
    def key_script(self) -> str:
        return f"{self.runtime}/names-a-key.sh"

    @property
    def jump_key(self) -> str:
        return f"{self.local}/devbox_jump_ed25519"


def read_spec(layout: Layout) -> Spec:
    """Without the host side, a mounted folder alone is enough."""
    try:
        with open(f"{layout.bundle}/spec.json", "rb") as file:
            return Spec(**{key: value for key, value in json.load(file).items() if key in Spec._fields})
    except FileNotFoundError:
        return Spec(keys="mount" if os.path.isdir(layout.folder) else "none")
