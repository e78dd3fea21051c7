"""Runs as root in a helper container, with a volume at the home directory.

send PAIRS            the volume's files to stdout. PAIRS is the path map, in JSON. Stdin says what the box has
mirror WITHOUT        a copy of the volume's set-up to stdout, without the packages in this JSON array
stage [--dry-run]     stdin into a staging folder on the volume, as the user
finish, discard       put the staged files in place, or delete them
rehearse FOLDER       a copy for an upgrade's rehearsal into FOLDER
"""

from __future__ import annotations

import json
import os
import subprocess
import sys

from .. import privilege
from ..actions import Obstacle, describe
from ..places import Places
from .mirror import write_mirror
from .old_pi import OldPi
from .receive import Receiver
from .rehearsal import copy_for_rehearsal
from .send import Sender
from .supplied import Supplied


def main(command: str, option: str = "") -> None:
    os.environ["HOME"] = privilege.HOME
    places = Places.of_this_user()
    if command == "send":
        given = Supplied(*json.load(sys.stdin))
        Sender(places.home, json.loads(option), places.home, confined=True, supplied=given).send(sys.stdout.buffer)
    elif command == "mirror":
        write_mirror(OldPi.at(places.home, confined=True), json.loads(option), sys.stdout.buffer)
    elif command == "stage":
        if not option:
            privilege.become_user()
        json.dump(Receiver(places, dry_run=bool(option)).stage(sys.stdin.buffer), sys.stdout)
        sys.stdin.buffer.read()  # the stream's padding
    elif command in ("finish", "discard"):
        privilege.become_user()
        getattr(Receiver(places), command)()
    else:
        copy_for_rehearsal(places, option)
        subprocess.run(["chown", "-hR", "{}:{}".format(*privilege.wanted_ids()), option], check=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Obstacle as obstacle:
        sys.exit(str(obstacle))
    except OSError as error:
        sys.exit(describe(error, error.filename or privilege.HOME))
