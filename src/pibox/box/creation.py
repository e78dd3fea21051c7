"""box.on_create: each command runs until it has succeeded once in this container."""

import hashlib
import logging
import subprocess

from pibox import machine, terminal
from pibox.box.keys import Keys
from pibox.box.session import session_in
from pibox.box.state import Box
from pibox.config.project import Project

log = logging.getLogger(__name__)
MARKS = "/var/tmp/pibox-created"  # goes with the container
TIME_LIMIT = 3600
RUN = f"""
exec </dev/null 2>&1
timeout --foreground --kill-after=10 {TIME_LIMIT} bash -o pipefail -c "$1" && mkdir -p {MARKS} && : >{MARKS}/$2
"""


def pending(project: Project, box: Box) -> dict[str, str]:
    """By its mark."""
    commands = project.config.box.on_create
    done = box.target.run("sh", "-c", f"ls {MARKS} 2>/dev/null; true").split() if commands else []
    marks = {
        hashlib.sha256(f"{commands[:index].count(command)} {command}".encode()).hexdigest()[:16]: command
        for index, command in enumerate(commands)
    }
    return {mark: command for mark, command in marks.items() if mark not in done}


def run_pending(project: Project, box: Box) -> list[str]:
    """Gives the problem, if one fails. Those after it wait."""
    for mark, command in pending(project, box).items():
        log.info("on_create: %s", command)
        if status := _run(project, box, ["sh", "-c", RUN, "sh", command, mark]):
            ending = f"did not finish in {TIME_LIMIT} s" if status == 124 else f"exited with status {status}"
            return [f"on_create: `{command}` {ending}. The next command tries it again."]
    return []


def _run(project: Project, box: Box, command: list[str]) -> int:
    with (
        session_in(box, project.workspace.folder, command, Keys([], None, []), on_terminal=False) as session,
        terminal.ending_with_us(session) as ended_by_itself,
    ):
        argv, pipe = [*machine.current().prefix(), *session.command], subprocess.PIPE
        client = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=subprocess.STDOUT)
        for line in client.stdout or ():
            log.info("  %s", line.decode("utf-8", "replace").rstrip())
        if client.wait() >= 0:
            ended_by_itself()
    return client.returncode
