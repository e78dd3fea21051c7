"""Programs from conda-forge, for where there is no image registry or no root."""

import subprocess
import sys
from pathlib import Path

from pibox.errors import StepFailed

TIME_LIMIT = 1200


def install(folder: Path, final_folder: str, *specs: str) -> None:
    _run("bootstrap", "install", str(folder), final_folder, *specs)


def pack(file: Path, platform: str, base_library: str, *specs: str) -> None:
    _run("conda-forge", "pack", str(file), platform, base_library, *specs)


def _run(code: str, *arguments: str) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("conda_script.py")), *arguments]
    try:
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise StepFailed(code, f"conda-forge did not finish in {TIME_LIMIT} s.") from None
    if done.returncode:
        said = done.stderr.decode("utf-8", "replace").strip()[-1500:]
        raise StepFailed(code, f"conda-forge failed: {said}", "Check this machine's way to it, and run this again.")
