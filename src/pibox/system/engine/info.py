"""How engines differ in what matters to a box: who owns a file, SELinux, and where "the host" is."""

from typing import Any, NamedTuple

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class EngineInfo(NamedTuple):
    name: str  # with its version and system
    architecture: str  # as in linux/amd64
    is_rootless: bool
    has_podman_cli: bool
    has_selinux: bool
    host_in_a_vm: str | None  # if the engine runs in a virtual machine, the name by which it knows the user's machine
    id: str = ""  # tells it from the user's other engines

    @property
    def is_docker_desktop(self) -> bool:
        return " on Docker Desktop" in self.name


def parse(info: dict[str, Any]) -> EngineInfo:
    if host := info.get("host"):
        system, security = host["distribution"]["distribution"], host["security"]
        in_a_vm = "host.containers.internal" if host.get("serviceIsRemote") else None
        unique = f"{host.get('hostname')} {info.get('store', {}).get('graphRoot')}"
        name = f"Podman {info['version']['Version']} on {system}"
        return EngineInfo(name, host["arch"], security["rootless"], True, security["selinuxEnabled"], in_a_vm, unique)
    features = {option.partition(",")[0].removeprefix("name=") for option in info.get("SecurityOptions") or ()}
    is_virtual = info["OperatingSystem"].startswith(("Docker Desktop", "OrbStack")) or info["Name"].startswith("colima")
    name = f"Docker {info['ServerVersion']} on {info['OperatingSystem']}"
    architecture = ARCHITECTURES.get(info["Architecture"], info["Architecture"])
    in_a_vm = "host.docker.internal" if is_virtual else None
    unique = f"{info.get('ID')} {info.get('DockerRootDir')}"
    return EngineInfo(name, architecture, "rootless" in features, False, "selinux" in features, in_a_vm, unique)
