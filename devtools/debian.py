"""Debian packages for the tests: installed on this machine, or taken from another release and unpacked into .venv."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools.programs import FOLDER
from pibox.core.errors import StepFailed
from pibox.core.mutex import flock
from pibox.system.console import tell

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def install(packages_by_program: dict[str, str]) -> None:
    """Installs the package of each program that is not on PATH."""
    with flock(FOLDER / "apt.lock"):  # the workers of a test run begin together, and apt would refuse the second
        if missing := [package for program, package in packages_by_program.items() if not shutil.which(program)]:
            _install(missing)


def _install(missing: list[str]) -> None:
    if os.getuid() or not shutil.which("apt-get"):
        hint = f"On Debian, run: sudo apt-get install {' '.join(missing)}"
        raise StepFailed("missing", f"The tests need {', '.join(missing)}.", hint)
    tell(f"Installing {', '.join(missing)}")
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], stdout=sys.stderr)  # one dead third-party source is no reason to stop
    command = ["apt-get", "install", "-qq", "--no-install-recommends", "--option=DPkg::Lock::Timeout=600", *missing]
    subprocess.run(command, env=environment, stdout=sys.stderr, check=True)


def unpacked(release: str, *packages: str) -> Path:
    """Returns a folder with the files of these packages. The machine's own apt sources and lists are not changed."""
    folder = FOLDER / "_".join([release, *packages])
    with flock(FOLDER / f"debian-{release}.lock"):
        if not folder.exists():
            tell(f"Fetching {', '.join(packages)} from Debian {release}")
            with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
                for file in _download(Path(scratch), release, packages):
                    subprocess.run(["dpkg", "--extract", file, f"{scratch}/files"], check=True)
                Path(scratch, "files").rename(folder)
    return folder


def _download(folder: Path, release: str, packages: tuple[str, ...]) -> list[Path]:
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {release} main\n")
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": folder / "lists",
        "Dir::Cache": folder,
        "APT::Sandbox::User": "root",  # apt's own user may be unable to reach the checkout
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
    for command in (["update"], ["download", *packages]):
        if subprocess.run([*apt, *command], cwd=folder, stdout=sys.stderr).returncode:
            hint = "Check that this machine reaches its Debian mirror, and has a current debian-archive-keyring."
            raise StepFailed("missing", f"Could not fetch {', '.join(packages)} from Debian {release}.", hint)
    return list(folder.glob("*.deb"))


def _mirror() -> str:
    """Returns the address of the Debian mirror that this machine's apt uses."""
    ask = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    if not (mirrors := subprocess.run(ask, capture_output=True, text=True).stdout.split()):
        hint = "On Debian, run `apt-get update`. Elsewhere, set DOCKER_HOST to the engine that the tests should use."
        raise StepFailed("missing", "apt knows no Debian mirror to fetch Docker from.", hint)
    return mirrors[0]
