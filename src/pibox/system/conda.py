"""Programs from conda-forge, for where there is no image registry or no root."""

import sys
from pathlib import Path

from pibox.core import process
from pibox.core.errors import StepFailed

TIME_LIMIT = 1200


def install(folder: Path, final_folder: str, *specs: str) -> None:
    _run("bootstrap", "install", str(folder), final_folder, *specs)


def pack(file: Path, platform: str, base_library: str, *specs: str) -> None:
    _run("conda-forge", "pack", str(file), platform, base_library, *specs)


def _run(code: str, *arguments: str) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("conda_script.py")), *arguments]
    done = process.run(command, cwd="/", timeout=TIME_LIMIT, check=False, code=code)
    if done.status:
        hint = "Check that this machine can reach conda-forge, and run this again."
        raise StepFailed(code, f"The download from conda-forge failed: {done.stderr_tail}", hint)
