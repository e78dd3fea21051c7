"""Makes `pibox:bootstrap`, a base image of Debian and conda-forge's Node that needs no image registry."""

import logging
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

from pibox.core import process
from pibox.core.errors import StepFailed
from pibox.core.files import scratch_folder
from pibox.core.install_hints import local_install_hint
from pibox.system import conda
from pibox.system.engine import Engine
from pibox.system.engine.objects import ARCHITECTURES

log = logging.getLogger(__name__)
NAME = "pibox:bootstrap"
NODE_FOLDER = "/usr/local/lib/nodejs"  # apart from /usr/local/lib, where conda's libraries would shadow Debian's
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TIME_LIMIT = 1200
# As in the official image, dpkg does not wait for the disk after each file.
LAYOUT = f"""
    useradd --uid 1000 --user-group --create-home --shell /bin/bash node
    ln -s {NODE_FOLDER}/bin/node {NODE_FOLDER}/bin/npm {NODE_FOLDER}/bin/npx /usr/local/bin/
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/no-sync
"""


def bootstrap(engine: Engine) -> None:
    """Builds the base on this machine, and imports it into the engine, which may be on a host."""
    if (theirs := engine.info.architecture) != ARCHITECTURES.get(platform.machine(), platform.machine()):
        message = f"{NAME} is built on this machine, which is {platform.machine()}, but the engine is {theirs}."
        raise StepFailed("bootstrap", message, "Use a base from a registry, or a native install.")
    require_tools()
    with scratch_folder("bootstrap") as temporary:
        archive, node = Path(temporary, "base.tar"), Path(temporary, "node")
        log.info("Making %s: Debian trixie", NAME)
        hook = f"--customize-hook=chroot \"$1\" /bin/sh -ec '{LAYOUT}'"
        _mmdebstrap(["--quiet", "--variant=minbase", hook, "trixie", str(archive)])
        log.info("Making %s: Node 24", NAME)
        conda.install(node, NODE_FOLDER, "nodejs=24")
        with tarfile.open(archive, "a") as tar:
            tar.add(node, f".{NODE_FOLDER}", filter=_owned_by_root)
        with archive.open("rb") as stream:
            engine.run("import", f"--change=ENV PATH={PATH}", "-", NAME, stdin=stream, timeout=TIME_LIMIT)


def require_tools() -> None:
    if sys.platform != "linux":
        hint = "Unset PIBOX_BASE to use a base from a registry, or work without a container: pibox setup --native"
        raise StepFailed("bootstrap", f"{NAME} can be made on Linux only.", hint)
    needed = ["mmdebstrap", *(["newuidmap"] if os.getuid() else [])]
    if missing := [program for program in needed if not shutil.which(program)]:
        hint = "\n".join(map(local_install_hint, missing))
        raise StepFailed("bootstrap", f"Making {NAME} needs {' and '.join(missing)}.", hint)


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def _mmdebstrap(arguments: list[str]) -> None:
    done = process.run(["mmdebstrap", *arguments], cwd="/", timeout=TIME_LIMIT, check=False, code="bootstrap")
    done.checked("bootstrap", "Check that this machine can reach Debian's mirrors, and run this again.")
