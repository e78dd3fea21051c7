"""A container's start: become the user, converge the volume, set up SSH, mark it ready, run the command."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import zlib
from contextlib import suppress

from pibox_ssh.sidecar import make_sidecar
from pibox_ssh.spec import Layout

from . import privilege, ready, surroundings
from .converge import converge
from .flock import one_at_a_time, try_lock
from .guard.plan import IN_THE_BOX
from .manifest import IMAGE_MANIFEST, MODELS, Manifest, read_manifest
from .places import Places
from .protocol import EntryError

LIVE = "live-"
BAKED = "/var/cache/pibox"


def main(command: list[str]) -> None:
    report = privilege.become_user()
    ready.clear()
    manifest, places = read_manifest(IMAGE_MANIFEST), Places.of_this_user()
    try:
        _claim(places, manifest)
    except EntryError as error:
        sys.exit(f"pibox: {error}")
    _copy_caches()
    surroundings.lay_out()
    if MODELS in manifest.files:  # with the seal's lines in it, a default would count as edited
        surroundings.converge_seal(places, undo=True)
    report.extend(converge(manifest, places))
    report.extend(surroundings.converge_seal(places))
    report.notes.extend(make_sidecar(Layout(places.home)))
    for line in report.changes + report.notes + report.problems:
        sys.stderr.write(f"pibox: {line}\n")
    ready.mark(report)
    sys.stderr.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    command = command or ["bash", "-l"]
    # Beside a guard, which reaps the orphans, an idle box must not run at all. tini wakes up once a second.
    if os.path.isdir(IN_THE_BOX):
        os.execvp(command[0], command)
    # As root without CAP_KILL, tini could not pass a signal to the user's command, so it starts only now.
    os.execv("/usr/bin/tini", ["tini", "-s", "--", *command])


def live_name(home_digest: str) -> str:
    return f"{LIVE}{zlib.crc32((home_digest + os.environ.get('PIBOX_SEAL', '')).encode()):08x}"


def _claim(places: Places, manifest: Manifest) -> None:
    """Keeps images that register different things from being live on one volume, whatever has started them.

    It holds a shared lock, named for the manifest, that the container's first process inherits until it ends.
    """
    own = live_name(manifest.home_digest())
    # On a full or read-only volume no image can write, and converge names the cause.
    with suppress(OSError), one_at_a_time(places):
        for name in (name for name in os.listdir(places.ours) if name.startswith(LIVE) and name != own):
            with open(f"{places.ours}/{name}", "rb") as other:
                if not try_lock(other.fileno(), fcntl.LOCK_EX):
                    raise EntryError(
                        "A container with other packages, defaults or another seal is running on this volume, and "
                        "the two would undo each other's changes. Nothing was changed. Stop the other container first."
                    )
            os.unlink(f"{places.ours}/{name}")
        descriptor = os.open(f"{places.ours}/{own}", os.O_RDONLY | os.O_CREAT, 0o644)
        try_lock(descriptor, fcntl.LOCK_SH)
        os.set_inheritable(descriptor, True)


def _copy_caches() -> None:
    """Gives a new container the caches that the build warmed, which are most of pi's start-up time.

    jiti's is copied, because jiti ignores a folder that it cannot write and dies on files of another owner.
    Node's has thousands of files, and is linked: Node adds to it by renaming, whoever owns them.
    """
    temporary = os.environ.get("TMPDIR") or "/tmp"
    try:
        _copy(f"{BAKED}/jiti", f"{temporary}/jiti")
        for name in _names(f"{BAKED}/node-compile-cache"):
            for_this_user = f"{name.rpartition('-')[0]}-{os.getuid()}"  # Node's folder name ends in the uid
            _link(f"{BAKED}/node-compile-cache/{name}", f"{temporary}/node-compile-cache/{for_this_user}")
    except OSError as error:
        sys.stderr.write(f"pibox: pi's first start will be slow, as its cache could not be copied: {error}\n")


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _link(source: str, destination: str) -> None:
    if not os.path.lexists(destination):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        os.symlink(source, destination)


def _copy(source: str, destination: str) -> None:
    if os.path.exists(destination):
        return
    draft = f"{destination}.partial"
    os.makedirs(draft, exist_ok=True)
    for name in _names(source):
        with open(f"{source}/{name}", "rb", buffering=0) as old, open(f"{draft}/{name}", "wb") as new:
            new.write(old.read())
    os.rename(draft, destination)
