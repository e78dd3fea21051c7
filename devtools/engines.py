"""Private Docker engines. Each has its own folders and bridge, and leaves the firewall and forwarding as they are."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from devtools import debian
from devtools.programs import from_conda
from pibox.core.errors import StepFailed
from pibox.core.mutex import flock
from pibox.system.console import tell

START_TIME = 90
GROUP = 4343  # of the socket. No account has it, so only a process that root gives it to can use the engine


class Release(NamedTuple):
    name: str
    debian: str  # the Debian release that has it
    packages: tuple[str, ...]
    settings: dict[str, object]  # for daemon.json
    has_buildx: bool


DOCKER_28 = Release(
    "Docker 28",
    "forky",
    ("docker.io", "docker-cli", "containerd", "tini-static"),
    {"features": {"containerd-snapshotter": True}, "ip6tables": False},
    has_buildx=True,
)
DOCKER_20 = Release("Docker 20.10", "bookworm", ("docker.io", "containerd", "tini"), {}, has_buildx=False)


class Engine(NamedTuple):
    """Any user can read its folder, which has the CLI. Only root and the socket's group can use the engine."""

    folder: Path

    @property
    def socket(self) -> Path:
        return self.folder / "socket"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make `docker` this engine's CLI."""
        return {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "DOCKER_HOST": f"unix://{self.socket}",
            "DOCKER_CONFIG": f"{self.folder}/client",
        }

    def answers(self) -> bool:
        command = [f"{self.folder}/bin/docker", "version"]
        return subprocess.run(command, env=self.environment, capture_output=True).returncode == 0


@contextmanager
def private_engine(release: Release = DOCKER_28) -> Iterator[Engine]:
    """Starts an engine. At the end of the block it is stopped, and all of its images and volumes are deleted."""
    if os.getuid():
        raise StepFailed("no-engine", f"Only root can start a private {release.name}.", "Run this with sudo.")
    debian.install({"runc": "runc", "ip": "iproute2", "iptables": "iptables"})
    programs = debian.unpacked(release.debian, *release.packages)
    with ExitStack() as stack:
        engine = Engine(stack.enter_context(temporary_folder("engine")))
        _install_client(engine, programs, release)
        tell(f"Starting a private {release.name}")
        # An engine takes the first subnet that has no route yet, so two must not start at the same moment.
        with flock(Path("/run/lock/pibox-engines")):
            stack.enter_context(_daemon(engine, programs, release, stack.enter_context(_bridge())))
        yield engine


@contextmanager
def temporary_folder(kind: str) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=f"pibox-{kind}-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        # The engine leaves the host network's namespace mounted.
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in reversed([mount for mount in mounts if mount.startswith(f"{folder}/")]):
            subprocess.run(["umount", mount])
        # In the background, because the layers of a whole test run take minutes to delete.
        subprocess.Popen(
            ["rm", "-rf", folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )


def _install_client(engine: Engine, programs: Path, release: Release) -> None:
    plugins = engine.folder / "client/cli-plugins"
    plugins.mkdir(parents=True)
    (engine.folder / "bin").mkdir()
    shutil.copy(programs / "usr/bin/docker", engine.folder / "bin")
    if release.has_buildx:
        shutil.copy(from_conda("docker-buildx"), plugins)


@contextmanager
def _bridge() -> Iterator[str]:
    """With the default bridge or none, dockerd would reconfigure or remove the docker0 of another engine."""
    name = f"pibox{os.urandom(4).hex()}"
    # Without an address of its own, a bridge borrows one from a container, and the others lose it when that one stops.
    address = f"02:{os.urandom(5).hex(':')}"
    subprocess.run(["ip", "link", "add", name, "address", address, "type", "bridge"], check=True)
    try:
        yield name
    finally:
        subprocess.run(["ip", "link", "delete", name])


@contextmanager
def _daemon(engine: Engine, programs: Path, release: Release, bridge: str) -> Iterator[None]:
    folder = engine.folder
    settings = {
        **release.settings,
        **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), False),
        "hosts": [f"unix://{engine.socket}"],
        "group": str(GROUP),
        "data-root": f"{folder}/data",
        "exec-root": f"{folder}/exec",
        "pidfile": f"{folder}/pid",
        "bridge": bridge,
        "cgroup-parent": "pibox-tests",
        "init-path": f"{programs}/usr/bin/tini-static",
        "userland-proxy-path": f"{programs}/usr/sbin/docker-proxy",
    }
    (folder / "daemon.json").write_text(json.dumps(settings))
    environment = {**os.environ, "PATH": f"{programs}/usr/bin:{os.environ['PATH']}"}
    command = [f"{programs}/usr/sbin/dockerd", f"--config-file={folder}/daemon.json"]
    with (folder / "log").open("wb") as log:
        daemon = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + START_TIME
        while not engine.answers():
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise StepFailed("no-engine", f"dockerd did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.2)
        yield
    finally:
        daemon.terminate()
        daemon.wait(120)
