"""An engine and its objects, with the fields that pibox uses."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pibox.system.engine.labels import PROTOCOL
from pibox_entry import protocol

if TYPE_CHECKING:
    from pibox.system.engine import Engine

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class EngineInfo(NamedTuple):
    name: str  # with its version and system
    architecture: str  # as in linux/amd64
    is_rootless: bool
    has_podman_cli: bool
    has_selinux: bool
    host_in_a_vm: str | None  # if the engine runs in a virtual machine, the name by which it knows the user's machine
    id: str = ""  # tells it from the user's other engines
    has_containerd_store: bool = False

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
    is_virtual = info["OperatingSystem"].startswith(("Docker Desktop", "OrbStack", "Rancher Desktop"))
    is_virtual |= info["Name"].startswith(("colima", "lima-rancher-desktop"))
    name = f"Docker {info['ServerVersion']} on {info['OperatingSystem']}"
    architecture = ARCHITECTURES.get(info["Architecture"], info["Architecture"])
    in_a_vm = "host.docker.internal" if is_virtual else None
    unique = f"{info.get('ID')} {info.get('DockerRootDir')}"
    is_rootless, has_selinux = "rootless" in features, "selinux" in features
    has_containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
    return EngineInfo(name, architecture, is_rootless, False, has_selinux, in_a_vm, unique, has_containerd)


class Mount(NamedTuple):
    type: str  # bind or volume
    source: str  # a path, or a volume's name. Empty for an anonymous volume
    target: str
    read_only: bool = False
    no_copy: bool = False  # whether an empty volume stays empty, and does not get the image's files


class Container(NamedTuple):
    engine: Engine
    id: str
    name: str
    labels: dict[str, str]
    image_id: str
    state: str  # running, paused or stopped
    pid: int
    started_at: str
    mounts: list[Mount]
    network: str
    gateways: list[str]
    workdir: str
    restarts: int = 0  # by the engine, since the container was last started
    exit_status: int = 0
    stop_time: int | None = None  # the seconds that it was given for stopping, when it was created

    @classmethod
    def parse(cls, engine: Engine, details: dict[str, Any]) -> Self:
        state, networks = details["State"], details["NetworkSettings"].get("Networks") or {}
        return cls(
            engine=engine,
            id=details["Id"],
            name=details["Name"].lstrip("/"),
            labels=details["Config"]["Labels"] or {},
            image_id=image_id(details["Image"]),
            state=state["Status"] if state["Status"] in ("running", "paused") else "stopped",
            pid=state["Pid"],
            started_at=state["StartedAt"],
            mounts=[
                Mount(each["Type"], each.get("Name") or each["Source"], each["Destination"], not each["RW"])
                for each in details["Mounts"]
            ],
            network=details["HostConfig"]["NetworkMode"],
            gateways=[network["Gateway"] for network in networks.values()],
            workdir=details["Config"]["WorkingDir"],
            restarts=details.get("RestartCount", 0),
            exit_status=state.get("ExitCode", 0),
            stop_time=details["Config"].get("StopTimeout"),
        )

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def speaks_our_protocol(self) -> bool:
        return self.labels.get(PROTOCOL) == str(protocol.NUMBER)

    @property
    def run_id(self) -> str:
        """Differs after each start. Podman's CLI and its API give the time in different zones."""
        return f"{self.id} {datetime.fromisoformat(self.started_at).timestamp()}"


class Image(NamedTuple):
    id: str
    labels: dict[str, str]
    tags: list[str]
    digests: list[str]  # each as REPOSITORY@DIGEST
    volumes: Sequence[str] = ()  # the folders that its VOLUME lines name

    @classmethod
    def parse(cls, details: dict[str, Any]) -> Self:
        """Takes an item of a list too."""
        config = details.get("Config", details)
        labels, volumes = config.get("Labels") or {}, list(config.get("Volumes") or ())
        tags = [tag.removeprefix("localhost/") for tag in details["RepoTags"] or []]  # Podman adds the prefix
        return cls(image_id(details["Id"]), labels, tags, details["RepoDigests"] or [], volumes)

    @property
    def speaks_our_protocol(self) -> bool:
        return self.labels.get(PROTOCOL) == str(protocol.NUMBER)


class Volume(NamedTuple):
    name: str
    labels: dict[str, str]


class Network(NamedTuple):
    name: str
    labels: dict[str, str]
    gateway: str | None


def image_id(text: str) -> str:
    """Podman sometimes leaves out the prefix."""
    return f"sha256:{text.removeprefix('sha256:')}"
