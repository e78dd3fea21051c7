"""Where pi keeps a user's files."""

from __future__ import annotations

import os
from typing import NamedTuple

# In pi's folder. A refresh token works only once, so a copy that is used would log the original out.
OAUTH_FILES = ("oauth.json", "oauth.json.migrated", "mcp-auth.json", "mcp-oauth")
PRIVATE = "/run/pibox/private"  # a second mount of each volume that covers a folder of the workspace
RUN_FOLDER = f"{PRIVATE}/run"  # in the box of a run: its task, log and progress
DOCKER_SOCKET, DOCKER_STORAGE = "/run/pibox/docker/docker.sock", "/var/lib/containers"  # for box.docker


class Places(NamedTuple):
    home: str
    agent: str
    moves_files: bool = False  # a default file under .pi/agent goes to the agent folder, wherever that is

    @classmethod
    def of_this_user(cls) -> Places:
        agent = os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
        return cls(os.path.expanduser("~"), os.path.abspath(os.path.expanduser(agent)))

    def file(self, path: str) -> str:
        """Returns where a default file goes."""
        is_pis = self.moves_files and path.startswith(".pi/agent/")
        return self.agent + path.removeprefix(".pi/agent") if is_pis else f"{self.home}/{path}"

    @property
    def settings(self) -> str:
        return f"{self.agent}/settings.json"

    @property
    def ours(self) -> str:
        return f"{self.agent}/pibox"

    @property
    def record(self) -> str:
        return f"{self.ours}/record.json"
