"""How engines differ in what matters to a box: who owns a file, SELinux, and where "the host" is."""

import json
from functools import cache
from typing import Any, NamedTuple

from pibox import engine, machine

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Traits(NamedTuple):
    name: str  # with its version and system
    architecture: str  # as in linux/amd64
    is_rootless: bool
    can_keep_ids: bool  # by Podman's own CLI
    has_selinux: bool
    host_in_a_vm: str | None  # the user's machine by name, where the engine's "host" is a virtual one

    @property
    def ids(self) -> tuple[int, int]:
        """Under which the box's files are the user's. On a rootless engine, the user is root."""
        return (0, 0) if self.is_rootless and not self.can_keep_ids else machine.current().ids

    @property
    def is_docker_desktop(self) -> bool:
        return " on Docker Desktop" in self.name

    def options(self, user: tuple[int, int] = (0, 0), *, network_of: str = "") -> list[str]:
        """For every container that has a mount. Relabelling would change the user's own files, so SELinux is off."""
        options = ["--user={}:{}".format(*user), *(["--security-opt=label=disable"] if self.has_selinux else [])]
        options += [f"--network=container:{network_of}"] if network_of else []
        if self.is_rootless and self.can_keep_ids:  # a network can be joined only from the namespace that owns it
            options.append(f"--userns=container:{network_of}" if network_of else "--userns=keep-id")
        return options

    @property
    def host_alias(self) -> list[str]:
        """Podman before 5.3 does not know host-gateway, and from 4.7 it adds the name by itself."""
        return [] if self.can_keep_ids else ["--add-host=host.docker.internal:host-gateway"]


def parse(info: dict[str, Any]) -> Traits:
    if host := info.get("host"):
        system, security = host["distribution"]["distribution"], host["security"]
        in_a_vm = "host.containers.internal" if host.get("serviceIsRemote") else None
        name = f"Podman {info['version']['Version']} on {system}"
        return Traits(name, host["arch"], security["rootless"], True, security["selinuxEnabled"], in_a_vm)
    features = {option.partition(",")[0].removeprefix("name=") for option in info.get("SecurityOptions") or ()}
    in_a_vm = "host.docker.internal" if info["OperatingSystem"].startswith(("Docker Desktop", "OrbStack")) else None
    in_a_vm = in_a_vm or ("host.docker.internal" if info["Name"].startswith("colima") else None)
    name = f"Docker {info['ServerVersion']} on {info['OperatingSystem']}"
    architecture = ARCHITECTURES.get(info["Architecture"], info["Architecture"])
    return Traits(name, architecture, "rootless" in features, False, "selinux" in features, in_a_vm)


def traits() -> Traits:
    return _traits_of(machine.current())


@cache
def _traits_of(_: machine.Machine) -> Traits:
    info = json.loads(engine.docker("info", "--format={{json .}}"))
    if info.get("ServerErrors"):
        engine.require()
    return parse(info)
