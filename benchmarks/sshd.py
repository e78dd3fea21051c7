"""An sshd on loopback that lets this user in, with a home of its own."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import run


@contextmanager
def sshd_in(folder: Path) -> Iterator[int]:
    folder.mkdir()
    for name in ("key", "host"):
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port: int = free.getsockname()[1]
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = [f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder}/host", f"AuthorizedKeysFile={folder}/key.pub"]
    options += ["StrictModes=no", "PidFile=none", "PermitUserRC=no", f"SetEnv=HOME={folder}"]  # no rc file is timed
    options += ["Subsystem=sftp internal-sftp"]
    with subprocess.Popen(
        [shutil.which("sshd") or "sshd", "-D", "-f", os.devnull, *(f"-o{o}" for o in options)]
    ) as sshd:
        try:
            time.sleep(1)
            yield port
        finally:
            sshd.terminate()
