"""What a snapshot covers. The fast path imports this module."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..places import OAUTH_FILES

WORKSPACE, HOME = "workspace", "home"
# A refresh token works once, so going back to an old login would log the user out.
LOGINS = ("auth.json", *OAUTH_FILES)
LOCKS = ("settings.json.lock", "auth.json.lock", "trust.json.lock", "models-store.json.lock")


class Scope(NamedTuple):
    folder: str  # in which pi works
    git_folder: str | None  # the one that the repository's worktrees share. It may be outside `folder`
    left_out: list[str]  # the private and hidden paths
    home: str
    agent: str  # pi's folder
    volume: str = ""  # which holds `home`, in a box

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

    def leave_out(self, part: str) -> set[str]:
        agent = os.path.realpath(self.agent)
        own = os.listdir(f"{agent}/pibox") if part == HOME and os.path.isdir(f"{agent}/pibox") else []
        held = (f"pibox/{name}" for name in own if name.startswith("live-"))  # running boxes have locks on these
        return {*self.left_out, *(f"{agent}/{name}" for name in (*LOGINS, *LOCKS, *held))}


def outermost(paths: list[str]) -> list[str]:
    return sorted({path for path in paths if not any(path.startswith(f"{other}/") for other in paths)})


def _with_real_parent(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
