"""Makes a bare Debian machine ready for the tests, and leaves nothing running."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devtools.programs import from_conda
from pibox import engine
from pibox.errors import StepFailed
from pibox.image import bootstrap
from pibox.image.builder import has_buildkit
from pibox.output.console import tell

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
NEEDED = {
    "docker": "docker.io",
    "docker-registry": "docker-registry",
    "git": "git",
    "ip": "iproute2",
    "newuidmap": "uidmap",
    "openssl": "openssl",
    "pgrep": "procps",
    "podman": "podman",
    "rsync": "rsync",
    "sshd": "openssh-server",
}
ENGINE_START = 90


@contextmanager
def test_bench() -> Iterator[None]:
    """Inside it, this process's environment names an engine with BuildKit and the bootstrap base."""
    with ExitStack() as stack:
        os.environ["PATH"] = SEARCH_PATH
        os.environ["PIBOX_ENGINE"] = "docker"
        _install(NEEDED)
        if not _answers():
            os.environ.pop("DOCKER_CONTEXT", None)
            os.environ["DOCKER_HOST"] = f"unix://{stack.enter_context(private_engine())}"
        if not has_buildkit():
            stack.enter_context(_buildx())
        if not engine.inspect("image", bootstrap.NAME):
            _install({"mmdebstrap": "mmdebstrap"})
            bootstrap.bootstrap()
        # The tests' own registries listen on loopback, and a private engine has no NAT.
        os.environ.update(PIBOX_BASE=bootstrap.NAME, PIBOX_BUILD_NETWORK="host")
        yield


def _install(packages_by_program: dict[str, str]) -> None:
    missing = [package for program, package in packages_by_program.items() if not shutil.which(program)]
    if not missing:
        return
    if os.getuid() or not shutil.which("apt-get"):
        hint = f"On Debian: sudo apt-get install {' '.join(missing)}"
        raise StepFailed("missing", f"The tests need {', '.join(missing)}.", hint)
    tell(f"Installing {', '.join(missing)}")
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], stdout=sys.stderr)  # one dead third-party source is no reason to stop
    if "docker.io" in missing and subprocess.run(["apt-cache", "show", "docker-cli"], capture_output=True).stdout:
        missing.append("docker-cli")  # a package of its own since trixie
    command = ["apt-get", "install", "-qq", "--no-install-recommends", *missing]
    subprocess.run(command, env=environment, stdout=sys.stderr, check=True)


def _answers(*options: str) -> bool:
    return engine.run(*options, "version").returncode == 0


@contextmanager
def private_engine(*more: str) -> Iterator[Path]:
    """Its socket. It has folders of its own, and leaves the machine's firewall and forwarding as they are."""
    if os.getuid():
        hint = "Start one and join its group: sudo apt-get install docker.io && sudo adduser $USER docker"
        raise StepFailed("no-engine", "No Docker engine answers, and only root can start a private one.", hint)
    _install({"dockerd": "docker.io"})
    folder = Path(tempfile.mkdtemp(prefix="pibox-engine-", dir="/var/tmp"))
    (folder / "daemon.json").write_text("{}")
    address = f"--host=unix://{folder}/socket"
    places = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "daemon.json"}
    options = [f"--{option}={folder / name}" for option, name in places.items()]
    options += [address, *more, "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    tell("Starting a private Docker engine")
    with (folder / "log").open("wb") as log:
        daemon = subprocess.Popen(["dockerd", *options], stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + ENGINE_START
        while not _answers(address):
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise StepFailed("no-engine", f"dockerd did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.5)
        yield folder / "socket"
    finally:
        daemon.terminate()
        daemon.wait(120)
        # The engine leaves the host network's namespace mounted.
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in reversed([mount for mount in mounts if mount.startswith(f"{folder}/")]):
            subprocess.run(["umount", mount])
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _buildx() -> Iterator[None]:
    """conda-forge's, in a copy of the user's Docker config folder made of links."""
    buildx = from_conda("docker-buildx")
    users = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    with tempfile.TemporaryDirectory(prefix="pibox-docker-") as folder:
        for name in ("config.json", "contexts"):
            if (users / name).exists():
                Path(folder, name).symlink_to(users / name)
        Path(folder, "cli-plugins").mkdir()
        Path(folder, "cli-plugins/docker-buildx").symlink_to(buildx)
        os.environ["DOCKER_CONFIG"] = folder
        yield
