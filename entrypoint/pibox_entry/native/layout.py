"""An install's folder.

install.json         what the install knows of itself
store/NAME-KEY/NAME  a vendored package or a tool. Generations share it, and it counts once `.done` stands beside it
programs/SET         Node, or rg and fd, from conda-forge
generations/ID       links into the store, as opt/NAME, with a manifest and a launcher
current, previous    links to generations. packages[] names current/opt/NAME, so one rename switches all
node_modules         pi's own packages, for a Node process that an extension starts
writable             what packages write to their `writable` paths. It is the user's, and outlives an uninstall
scratch              whatever is under way
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import writing
from ..flock import folder_locked
from ..protocol import EntryError

FORMAT = 1
OWN = ("current", "previous", "generations", "store", "programs", "scratch", "node_modules", "install.json")
WAIT_LIMIT = 1800


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Layout:
    def __init__(self, root: str) -> None:
        self.root = Path(root)
        (
            self.current,
            self.previous,
            self.generations,
            self.store,
            self.programs,
            self.scratch,
            self.modules,
            self._file,
        ) = (self.root / name for name in OWN)
        self.state = read_json(self._file)
        if self.state.get("format", FORMAT) > FORMAT:
            raise EntryError(f"{self.root} is from a newer pibox, and is untouched. Upgrade pibox.")

    def about(self, generation: Path | None = None) -> dict[str, Any]:
        """Returns a generation's description, which is empty if the generation is missing or incomplete."""
        return read_json((generation or self.current) / "about.json")

    @property
    def token_prefix(self) -> str:
        """The start of the path of a folder for npm's token. It is in memory if the system has such a place."""
        place = "/dev/shm" if os.access("/dev/shm", os.W_OK) else self.scratch
        return f"{place}/pibox-{os.getuid()}-{zlib.crc32(os.fsencode(self.root)):08x}-"

    def token_folders(self) -> list[Path]:
        """Returns those that killed steps have left."""
        found = map(Path, glob.glob(f"{glob.escape(self.token_prefix)}*"))
        return [path for path in found if path.lstat().st_uid == os.getuid()]

    def remember(self, **facts: Any) -> None:
        if (state := {**self.state, "format": FORMAT, **facts}) != self.state:
            writing.replace(str(self._file), json.dumps(state, indent=2).encode())
            self.state = state

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Locks the install. A step keeps running after its connection has dropped, so the next one has to wait."""
        with folder_locked(str(self.root), WAIT_LIMIT):
            self.state = read_json(self._file)
            yield


class Moved:
    """Rewrites the paths under `current` to those in one generation."""

    def __init__(self, layout: Layout, generation: Path) -> None:
        self.old, self.new = f"{layout.current}/", f"{generation}/"

    def in_json(self, text: str) -> str:
        for escape in (True, False):
            old, new = (json.dumps(path, ensure_ascii=escape)[1:-1] for path in (self.old, self.new))
            text = text.replace(old, new)
        return text


def is_done(place: Path) -> bool:
    """Whether a folder in the store has been filled to the end."""
    return place.is_dir() and place.with_name(".done").exists()


def mark_done(place: Path) -> None:
    place.with_name(".done").touch()
