"""Runs commands as the user in a container of a pibox image."""

from collections.abc import Sequence
from typing import NamedTuple

from pibox.core.paths import BOX_HOME, ENTER
from pibox.system.engine import docker_cli


class UserExec(NamedTuple):
    container: str
    uid: int
    gid: int
    workdir: str = BOX_HOME

    def prefix(self, options: Sequence[str] = (), session: str = "-") -> list[str]:
        """Returns the start of a command line for the engine's machine. It waits until the container has started."""
        where = [f"--user={self.uid}:{self.gid}", f"--workdir={self.workdir}"]
        return [docker_cli.program(), "exec", *where, *options, self.container, ENTER, session]

    def run(self, *command: str, stdin: bytes = b"") -> str:
        prefix = self.prefix(["--interactive"] if stdin else [])
        return docker_cli.run(*prefix[1:], *command, stdin=stdin, timeout=120).text
