"""box.on_create: each command runs until it has succeeded once in this container."""

import hashlib
import logging
import shlex
import signal
from collections.abc import Iterable

from pibox.core.streams import show_lines
from pibox.project.approved import ApprovedProject
from pibox.system import terminal
from pibox.system.exec import Exec
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.session import session_in

log = logging.getLogger(__name__)
MARKS = "/var/tmp/pibox-created"  # outside the volume, so a new container starts without them
TIME_LIMIT = 3600
STEP = "pibox: on_create: "  # starts the lines that the script of an exported container prints itself
RUN = f"""
exec </dev/null 2>&1
timeout --foreground --kill-after=10 {TIME_LIMIT} bash -o pipefail -c "$1" && mkdir -p {MARKS} && : >{MARKS}/$2
"""


def by_mark(commands: list[str]) -> dict[str, str]:
    return {
        hashlib.sha256(f"{commands[:index].count(command)} {command}".encode()).hexdigest()[:16]: command
        for index, command in enumerate(commands)
    }


def pending(project: ApprovedProject, box: Exec) -> dict[str, str]:
    commands = project.config.box.on_create
    done = box.run("sh", "-c", f"ls {MARKS} 2>/dev/null; true").text.split() if commands else []
    return {mark: command for mark, command in by_mark(commands).items() if mark not in done}


def script(project: ApprovedProject, more_keys: Iterable[str] = ()) -> str:
    """Returns on_create as a script for an exported container. It unsets the API keys, which that container stores."""
    box = project.config.box
    keys = dict.fromkeys([*box.pass_env, *more_keys])
    keyless = ["env", *(f"--unset={name}" for name in keys), "sh", "-c", RUN.strip().replace("\n", "; "), "sh"]

    def step(mark: str, command: str) -> str:
        tell = f"printf '{STEP}%s%s\\n' {shlex.quote(command)}"
        failing = f'{tell} " exited with status $?" >&2; false'
        running = shlex.join([*keyless, command, mark])
        return f"{{ [ -e {MARKS}/{mark} ] || {{ {tell}; {running}; }} || {{ {failing}; }}; }}"

    return " && ".join(step(mark, command) for mark, command in by_mark(box.on_create).items()) or "true"


def run_pending(project: ApprovedProject, box: Box) -> list[str]:
    """Runs the pending commands in order. It stops at the first failure, and returns that as a problem."""
    for mark, command in pending(project, box.as_user).items():
        log.info("on_create: %s", command)
        if status := _run(project, box, ["sh", "-c", RUN, "sh", command, mark]):
            ending = f"did not finish in {TIME_LIMIT} s" if status == 124 else f"exited with status {status}"
            again = "" if project.workspace.is_run else " The next pibox command tries it again."
            return [f"on_create: `{command}` {ending}.{again}"]
    return []


def _run(project: ApprovedProject, box: Box, command: list[str]) -> int:
    with (
        session_in(box, project.workspace.folder, command, Keys(), on_terminal=False) as session,
        terminal.ending_with_us(session) as ended_by_itself,
    ):
        # In its own session, because after Ctrl-C the client would exit with 0, as if the command had succeeded.
        place = Exec(box.engine.machine, own_session=True, stop_signal=signal.SIGKILL)
        with place.stream(*session.command, merged=True, timeout=None, check=False) as client:
            show_lines(client.stdout, lambda line: log.info("  %s", line.rstrip()))
            status = client.wait()
        if status >= 0:
            ended_by_itself()
    return status
