"""A container's start: become the user, converge the volume, set up SSH, mark it ready, run the command."""

from __future__ import annotations

import os
import signal
import sys

from pibox_ssh.sidecar import make_sidecar
from pibox_ssh.spec import Layout

from . import caches, live, privilege, ready, surroundings
from .converge import converge
from .guard.plan import IN_THE_BOX
from .manifest import IMAGE_MANIFEST, MODELS, read_manifest
from .places import Places
from .protocol import EntryError


def main(command: list[str]) -> None:
    report = privilege.become_user()
    ready.clear()
    manifest, places = read_manifest(IMAGE_MANIFEST), Places.of_this_user()
    try:
        live.claim(places, manifest)
    except EntryError as error:
        sys.exit(f"pibox: {error}")
    caches.copy_in()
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
