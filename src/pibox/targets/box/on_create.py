"""box.on_create: each command runs until it has succeeded once in this container."""

import hashlib
import logging
import shlex
from collections.abc import Iterable

from pibox.project.approved import ApprovedProject
from pibox.system.exec import Exec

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
