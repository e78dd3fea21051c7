"""The commands that copy pi's files. Each runs as root in a helper container, with a volume at the home directory."""

from __future__ import annotations

import json
import os
import subprocess
import sys

from .. import privilege, writing
from ..places import Places
from ..readers.logins import read
from .mirror import write_mirror
from .old_pi import OldPi
from .receive import Receiver
from .rehearsal import copy_for_rehearsal
from .send import Sender
from .supplied import NOTHING, Supplied
from .survey import AGENT


def _places() -> Places:
    os.environ["HOME"] = privilege.HOME
    return Places.of_this_user()


def _send(pairs: str) -> None:
    """Prints the volume's files. `pairs` is the map of paths in JSON, and stdin says what the box has."""
    home, given = _places().home, Supplied(*json.load(sys.stdin))
    Sender(home, json.loads(pairs), home, confined=True, supplied=given).send(sys.stdout.buffer)


def _mirror(without: str) -> None:
    """Prints a copy of the volume's set-up, without the packages in this JSON array."""
    write_mirror(OldPi.at(_places().home, confined=True), json.loads(without), sys.stdout.buffer)


def _stage(dry_run: str = "") -> None:
    """Unpacks stdin into a staging folder on the volume, as the user."""
    places = _places()
    if not dry_run:
        privilege.become_user()
    json.dump(Receiver(places, dry_run=bool(dry_run)).stage(sys.stdin.buffer), sys.stdout)
    sys.stdin.buffer.read()  # the stream's padding


def _conclude(is_staged: bool) -> None:
    """Puts the staged files in place, or deletes them."""
    places = _places()
    privilege.become_user()
    receiver = Receiver(places)
    if is_staged:
        receiver.finish()
    else:
        receiver.discard()


def _rehearse(folder: str) -> None:
    """Makes the copy for an upgrade's rehearsal."""
    copy_for_rehearsal(_places(), folder)
    subprocess.run(["chown", "-hR", "{}:{}".format(*privilege.wanted_ids()), folder], check=True)


def _relocate(pairs: list[list[str]]) -> None:
    """Makes the transcripts, and what the user has told pi to trust, follow a project that has moved."""
    places = _places()
    privilege.become_user()
    if not os.path.isdir(f"{places.home}/{AGENT}"):
        return
    transcripts = NOTHING._replace(only_transcripts=True)
    (sender := Sender(places.home, pairs, places.home, confined=True, supplied=transcripts)).move_within()
    trusted = read(f"{places.agent}/trust.json", [])
    if (moved := {sender.map(path): choice for path, choice in trusted.items()}) != trusted:
        writing.replace(f"{places.agent}/trust.json", json.dumps(moved, indent=2).encode())


COMMANDS = {
    "send": _send,
    "mirror": _mirror,
    "stage": _stage,
    "conclude": _conclude,
    "rehearse": _rehearse,
    "relocate": _relocate,
}
