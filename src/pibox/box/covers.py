"""What is mounted over parts of the workspace. A mount falls when the host replaces its folder, so inodes count."""

import hashlib
from typing import NamedTuple

from pibox import engine, machine
from pibox.box import git
from pibox.box.state import LABEL
from pibox.errors import BadInput
from pibox.workspace import Workspace
from pibox_entry.places import PRIVATE


class Covers(NamedTuple):
    workspace: Workspace
    repository: git.Repository
    private: dict[str, tuple[str, str] | None]  # the real path and the inode of each

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.repository, self.private)).encode()).hexdigest()

    def options(self) -> list[str]:
        folder = str(self.workspace.folder)
        binds = [git.Mount(folder, False, ""), *self.repository.mounts]
        options = [
            engine.mount_option(type="bind", source=each.path, target=each.path, readonly=str(each.read_only).lower())
            for each in binds
        ]
        for path in self.private:
            key = hashlib.sha256(path.encode()).hexdigest()[:8]
            volume = {"type": "volume", "source": f"{self.workspace.name}-private-{key}", "volume-nocopy": "true"}
            volume["volume-label"] = f"{LABEL}.private={self.workspace.name}"
            # The entrypoint gives the user what it finds under PRIVATE.
            options += [engine.mount_option(**volume, target=at) for at in (f"{folder}/{path}", f"{PRIVATE}/{key}")]
        return options


def look(workspace: Workspace, private: list[str], *, prepare: bool = False) -> Covers:
    found = {path: _private(workspace, path, make=prepare) for path in private}
    return Covers(workspace, git.look(workspace, prepare=prepare), found)


def _private(workspace: Workspace, path: str, *, make: bool) -> tuple[str, str] | None:
    """The engine would make a missing folder as root, and follow a link."""
    there, place = machine.current(), f"{workspace.folder}/{path}"
    script = 'cd "$1" && shift && for name; do [ ! -L "$name" ] && mkdir -p -- "$name" && cd "./$name" || exit; done'
    if make and there.run(["sh", "-c", script, "sh", str(workspace.folder), *path.split("/")], timeout=60).returncode:
        message = f"box.private names {place}, which is a file or a link, or cannot be made. Nothing was changed."
        raise BadInput("config", message, "Name a plain folder.")
    return there.identify(place)
