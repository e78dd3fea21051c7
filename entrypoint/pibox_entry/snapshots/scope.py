"""What the checkpoints cover. The fast path imports this module."""

from __future__ import annotations

import os
import zlib
from collections.abc import Container, Sequence
from typing import NamedTuple

from ..places import OAUTH_FILES

WORKSPACE, HOME = "workspace", "home"
# A refresh token works once, so going back to an old login would log the user out.
LOGINS = ("auth.json", *OAUTH_FILES)
LOCKS = ("settings.json.lock", "auth.json.lock", "trust.json.lock", "models-store.json.lock")
# Folders that a tool builds again, each with the file that it must have to count as one.
REBUILDABLE = {
    **dict.fromkeys(("node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"), ""),
    **dict.fromkeys((".tox", ".nox", ".next", ".nuxt", ".turbo", ".gradle"), ""),
    **dict.fromkeys((".venv", "venv", "env"), "pyvenv.cfg"),
    "target": "CACHEDIR.TAG",
}


class Scope(NamedTuple):
    folder: str  # in which pi works
    git_folder: str | None  # the one that the repository's worktrees share. It may be outside `folder`
    left_out: list[str]  # the private and hidden paths
    home: str
    agent: str  # pi's folder
    volume: str = ""  # which holds `home`, in a box
    tracked: Sequence[str] = ()  # from `tracked_rebuildables`, for a repository that lies above `folder`

    def roots(self, part: str) -> list[str]:
        if part == WORKSPACE:
            return outermost([self.folder, *filter(None, [self.git_folder])])
        # Packages keep their data beside the agent folder too. Each of these may be a link to another folder.
        named = [f"{self.home}/.pi"] if self.agent.startswith(f"{self.home}/.pi/") else []
        named += [self.agent, f"{self.agent}/sessions"]
        places = [place for path in named for place in (_with_real_parent(path), os.path.realpath(path))]
        home = os.path.realpath(self.home)
        inside = (path for path in places if path.startswith(f"{home}/") or not self.volume)
        return outermost([path for path in inside if os.path.lexists(path) and not f"{home}/".startswith(f"{path}/")])

    def leave_out(self) -> set[str]:
        agent = os.path.realpath(self.agent)
        own = os.listdir(f"{agent}/pibox") if os.access(f"{agent}/pibox/.", os.R_OK) else []
        held = (f"pibox/{name}" for name in own if name.startswith("live-"))  # running boxes have locks on these
        return {*self.left_out, *(f"{agent}/{name}" for name in (*LOGINS, *LOCKS, *held))}

    def name_of(self, path: str, part: str = WORKSPACE) -> str:
        """Returns a path as the user would type it."""
        return path.removeprefix(f"{self.folder if part == WORKSPACE else os.path.realpath(self.home)}/")


def native_store(data: str, folder: str) -> str:
    """`data` is pibox's data folder."""
    return f"{data}/snapshots/{os.path.basename(folder)[:40]}-{zlib.crc32(os.fsencode(folder)):08x}"


def tracked_rebuildables(paths: Sequence[str]) -> list[str]:
    """Returns the folders above these tracked files that have the name of one that can be built again."""
    found = set()
    for names in (folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}):
        found |= {"/".join(names[: depth + 1]) for depth, name in enumerate(names) if name in REBUILDABLE}
    return sorted(found)


def is_under(path: str, folders: Container[str]) -> bool:
    """Whether the path is one of these, or is inside one."""
    while path:
        if path in folders:
            return True
        path = path.rpartition("/")[0]
    return False


def outermost(paths: list[str]) -> list[str]:
    return sorted({path for path in paths if not any(path.startswith(f"{other}/") for other in paths)})


def _with_real_parent(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
