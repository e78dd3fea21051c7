"""A running container as a target."""

from collections.abc import Sequence
from typing import NamedTuple

from pibox import engine, machine
from pibox.workspace import BOX_HOME


def host_ids() -> tuple[int, int]:
    return machine.current().ids


def run_options(uid: int, gid: int, *, serves_ssh: bool = False) -> list[str]:
    """What every container of a pibox image is made with: the ids, and only the capabilities that start-up needs."""
    return [
        "--pull=never",
        f"--env=PIBOX_UID={uid}",
        f"--env=PIBOX_GID={gid}",
        "--cap-drop=ALL",
        *(f"--cap-add={name}" for name in ("CHOWN", "DAC_OVERRIDE", "SETGID", "SETUID")),
        # As root, and only then, the sshd behind `pibox ssh-config` chroots and writes audit records.
        *(f"--cap-add={name}" for name in (("SYS_CHROOT", "AUDIT_WRITE") if uid == 0 and serves_ssh else ())),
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
        return ["docker", "exec", *where, *options, self.id, "/opt/pibox/bin/enter", session]

    def run(self, *command: str, timeout: float = 120) -> str:
        return engine.docker(*self.prefix()[1:], *command, timeout=timeout)
