"""A running container as a target."""

from collections.abc import Sequence
from typing import NamedTuple

from pibox import engine
from pibox.traits import traits
from pibox.workspace import BOX_HOME


def host_ids() -> tuple[int, int]:
    return traits().ids


def capabilities(uid: int, *, serves_ssh: bool) -> list[str]:
    """Only what start-up needs. As root, the sshd behind `pibox ssh-config` also chroots and writes audit records."""
    return [
        "CHOWN",
        "DAC_OVERRIDE",
        "SETGID",
        "SETUID",
        *(("SYS_CHROOT", "AUDIT_WRITE") if not uid and serves_ssh else ()),
    ]


def run_options(uid: int, gid: int, *, serves_ssh: bool = False) -> list[str]:
    """What every container of a pibox image is made with."""
    return [
        "--pull=never",
        *traits().options(),
        f"--env=PIBOX_UID={uid}",
        f"--env=PIBOX_GID={gid}",
        "--cap-drop=ALL",
        *(f"--cap-add={name}" for name in capabilities(uid, serves_ssh=serves_ssh)),
        "--security-opt=no-new-privileges",
    ]


class Container(NamedTuple):
    id: str
    uid: int
    gid: int
    workdir: str = BOX_HOME

    def prefix(self, options: Sequence[str] = (), session: str = "-") -> list[str]:
        """On the engine's machine, what follows it runs as the user, once the box has started."""
        where = [f"--user={self.uid}:{self.gid}", f"--workdir={self.workdir}"]
        return [engine.program(), "exec", *where, *options, self.id, "/opt/pibox/bin/enter", session]

    def run(self, *command: str, timeout: float = 120) -> str:
        return engine.docker(*self.prefix()[1:], *command, timeout=timeout)
