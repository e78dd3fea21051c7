"""Starts the login to a host before the config has been validated, if the last command made the same login.

Importing the validator takes about as long as a login, so the two overlap.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibox.core.files import write_atomically
from pibox.core.inputs import fingerprint
from pibox.project.workspace import Workspace
from pibox.system.machine.control_master import ControlMaster


@contextmanager
def logging_in(workspace: Workspace, name: str) -> Iterator[ControlMaster | None]:
    master = None
    with suppress(OSError, ValueError):
        inputs, destination, config = json.loads(_file(workspace, name).read_bytes())
        if inputs == _inputs(workspace) and not (config and workspace.holds(Path(config))):
            master = ControlMaster(name, destination, config and Path(config), may_prompt=sys.stderr.isatty())
    try:
        if master:
            master.start()
        yield master
    finally:
        if master:
            master.close()


def save(workspace: Workspace, master: ControlMaster) -> None:
    """Saves how to log in to this host. Call it only after the user has approved the config."""
    with suppress(OSError):
        known = [_inputs(workspace), master.destination, master.config and str(master.config)]
        write_atomically(_file(workspace, master.name), json.dumps(known).encode())


def _inputs(workspace: Workspace) -> list[object]:
    files = [*workspace.layer_files.values(), workspace.approvals_file]
    return [*(fingerprint(str(file)) for file in files), *map(os.environ.get, ("HOME", "PIBOX_TRUST"))]


def _file(workspace: Workspace, name: str) -> Path:
    return workspace.state / "logins" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
