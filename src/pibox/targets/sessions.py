"""What the user's commands have in common on every target: where they start, and `pi --detach`."""

import hashlib
import logging
import os
import shlex
from pathlib import Path
from typing import Any

from pibox.core import resources
from pibox.core.advice import advise
from pibox.project.workspace import Workspace
from pibox.system import console
from pibox.system.exec import Exec
from pibox.targets.protocol import Report, UserCommand

log = logging.getLogger(__name__)
NOTES_SHOWN = 5
NOTICES_LIMIT = 4000  # characters


def converge(home: Exec, command: str = "apply", **arguments: Any) -> Report:
    return Report.of(home.call(f"converge.{command}", **arguments))


def log_report(report: Report) -> None:
    """Shows what `up` has found, when it ran only because the command needed it."""
    for note in report.notes[:NOTES_SHOWN]:
        console.note(note)
    for problem in report.problems:
        log.warning("%s", problem)


def warn_of_busy_box(work: str) -> None:
    log.warning("The box is out of date, but busy with `%s`. To replace it now, run: %s", work[:80], advise("recreate"))


def starting_folder(workspace: Workspace) -> Path:
    """Returns the folder that matches the current one, also on a host or in a worktree."""
    if not workspace.holds(Path.cwd()):
        return workspace.folder
    folder = workspace.folder / Path.cwd().relative_to(workspace.root)
    if folder in (workspace.folder, Path.cwd()) or workspace.machine.real_path(str(folder)):
        return folder
    log.warning("There is no %s, so this starts in %s.", folder, workspace.folder)
    return workspace.folder


def in_tmux_if_asked(command: UserCommand, box: str, suspendable: list[str]) -> list[str]:
    """Returns the command inside tmux if it asks for that. `suspendable` is the wrapper that makes Ctrl-Z work."""
    if not (command.detach or command.attach):
        return command.argv
    script, config = (
        file.read_text("utf-8") for file in (resources.TEMPLATES / "detached.sh", resources.IMAGES / "tmux.conf")
    )
    server = f"pibox-detached-{hashlib.sha256(box.encode()).hexdigest()[:8]}"
    to_start = shlex.join([*suspendable, *command.argv]) if command.detach else ""
    return ["sh", "-c", script, "sh", server, config, to_start, "yes" if command.attach else ""]


def in_a_box(command: UserCommand, *, is_converged: bool) -> tuple[list[str], dict[str, str]]:
    """Returns the command for a container or a pod, and the variables that `enter` reads there."""
    argv = ["bash", "-l", *command.argv] if command.login_shell else command.argv
    # pi must not start without a tool that a converge would bring back. Other commands do not wait for one.
    converging = not is_converged and argv[0] == "pi" and (command.detach or not command.attach)
    return argv, notices(command) | ({"PIBOX_CONVERGE": "1"} if converging else {})  # this saves a separate exec


def notices(command: UserCommand) -> dict[str, str]:
    """Returns the variable with which pi repeats what pibox has just said. See pibox_entry/vendor/notices.mjs."""
    text = "\n".join(dict.fromkeys(console.unread))[-NOTICES_LIMIT:]
    return {"PIBOX_NOTICES": text} if text and command.on_terminal and command.argv[:1] == ["pi"] else {}


def tools_of_pi(command: UserCommand) -> tuple[dict[str, str], list[str]]:
    """Returns a variable that marks what this pi starts, and a command in the box that ends all of that.

    pi gives each tool a process group of its own, so a tool would go on changing files after Ctrl-C has ended pi.
    """
    if command.argv[:1] != ["pi"] or command.detach or command.attach:
        return {}, []
    mark = os.urandom(8).hex()
    script = 'grep -lszx "PIBOX_PI=$0" /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill 2>/dev/null; true'
    return {"PIBOX_PI": mark}, ["sh", "-c", script, mark]
