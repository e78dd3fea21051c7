"""Finds the data folders: under _kit in a wheel, at the top of a checkout."""

from pathlib import Path

import pibox_entry
import pibox_ssh

HOST_SIDE = Path(__file__).resolve().parents[1]
_ROOT = HOST_SIDE / "_kit" if (HOST_SIDE / "_kit").is_dir() else HOST_SIDE.parents[1]

CHECKS = _ROOT / "checks"
IMAGES = _ROOT / "images"
TEMPLATES = _ROOT / "templates"
ENTRY = Path(pibox_entry.__file__).resolve().parent
SSH = Path(pibox_ssh.__file__).resolve().parent
FOLDERS = (HOST_SIDE, ENTRY, SSH, CHECKS, IMAGES, TEMPLATES)


def files(folder: Path) -> dict[str, bytes]:
    """Returns a folder's files by their relative paths, without Python's bytecode."""
    found = (file for file in sorted(folder.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    return {str(file.relative_to(folder)): file.read_bytes() for file in found}
