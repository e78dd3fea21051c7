"""`pi --detach` and `pi --attach`, as a command to run where pi is."""

import hashlib
import shlex

from pibox import kit
from pibox.workspace import Workspace


def wrapped(command: list[str], workspace: Workspace, *, attach: bool) -> list[str]:
    """With no `command`, it only attaches."""
    script, config = (file.read_text("utf-8") for file in (kit.TEMPLATES / "detached.sh", kit.IMAGES / "tmux.conf"))
    server = f"pibox-detached-{hashlib.sha256(workspace.name.encode()).hexdigest()[:8]}"
    return ["sh", "-c", script, "sh", server, config, shlex.join(command), "yes" if attach else ""]
