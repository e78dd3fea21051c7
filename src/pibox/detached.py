"""`pi --detach` and `pi --attach`, which keep pi in a tmux session."""

import hashlib
import shlex

from pibox import kit
from pibox.target import UserCommand
from pibox.workspace import Workspace


def wrapped(command: UserCommand, workspace: Workspace, suspendable: list[str]) -> list[str]:
    """Returns the command inside tmux if it asks for that. `suspendable` is the wrapper that makes Ctrl-Z work."""
    if not (command.detach or command.attach):
        return command.argv
    script, config = (file.read_text("utf-8") for file in (kit.TEMPLATES / "detached.sh", kit.IMAGES / "tmux.conf"))
    server = f"pibox-detached-{hashlib.sha256(workspace.name.encode()).hexdigest()[:8]}"
    to_start = shlex.join([*suspendable, *command.argv]) if command.detach else ""
    return ["sh", "-c", script, "sh", server, config, to_start, "yes" if command.attach else ""]
