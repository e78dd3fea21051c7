"""Other people's programs that the tests and the benchmark run. Each is installed into .venv on first use."""

import subprocess
import sys
from pathlib import Path

from pibox.core.mutex import flock
from pibox.system import conda

FOLDER = Path(sys.prefix, "programs")
ROOT = Path(__file__).resolve().parents[1]
RELEASE = "412c25c"
DEVCONTAINERS = "@devcontainers/cli@0.92"


def from_conda(program: str, *specs: str) -> Path:
    folder = FOLDER / program
    with flock(FOLDER / f"{program}.lock"):
        if not (folder / "bin" / program).exists():
            conda.install(folder, str(folder), *(specs or [program]))
    return folder / "bin" / program


def from_npm(name: str, *specs: str) -> tuple[Path, Path]:
    """Returns a Node, and a folder whose node_modules has these packages."""
    node, folder = from_conda("node", "nodejs=24"), FOLDER / f"npm-{name}"
    with flock(FOLDER / f"npm-{name}.lock"):
        if not (folder / "package-lock.json").exists():
            options = ["--ignore-scripts", f"--prefix={folder}"]
            subprocess.run([node, node.with_name("npm"), "install", *options, *specs], stdout=sys.stderr, check=True)
    return node, folder


def devcontainer() -> list[Path]:
    node, folder = from_npm("devcontainer", DEVCONTAINERS)
    return [node, folder / "node_modules/@devcontainers/cli/devcontainer.js"]


def released_pibox() -> Path:
    """Returns the `pibox` command of the last release, which is installed from this repository's history."""
    folder = FOLDER / f"pibox-{RELEASE}"
    if not (folder / "bin/pibox").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(["git", "archive", f"--output={folder}/source.tar", RELEASE], cwd=ROOT, check=True)
        install = [str(folder / "bin/python"), "-m", "pip", "install", "--quiet", f"{folder}/source.tar"]
        subprocess.run(install, stdout=sys.stderr, check=True)
    return folder / "bin/pibox"
