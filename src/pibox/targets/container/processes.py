"""Tells the work that someone runs in a box from the processes that every box has."""

import posixpath
import re
import time
from typing import NamedTuple

from pibox.core.errors import Unreachable
from pibox.system.engine.docker_cli import ANSWER_TIME
from pibox.system.engine.objects import Container

IDLE_COMMAND = ("/bin/sleep", "infinity")
SERVICE_INIT = ("tini", "-s", "-g", "--")  # the first process of a service without an image
DETACHED = re.compile(r"tmux -L pibox-detached.* new-session ")  # the server outlives its pi, to keep the last screen
PAUSED_ANSWER_TIME = 5
UNLISTED = "(paused processes, which the engine cannot list)"
EMULATOR = re.compile(r"\[?(\S*/)?(rosetta|qemu-\w+(-static)?|\w+-binfmt-P)\]?")


class Process(NamedTuple):
    pid: str
    parent: str
    command: str


def work_in(box: Container) -> list[str]:
    """Returns the commands that someone runs in a box, or ran when it was paused."""
    if box.state == "stopped":
        return []
    if box.state == "running":
        return _lasting_work(box, ANSWER_TIME)
    if box.engine.api.is_podman():
        return [UNLISTED]
    try:
        return _lasting_work(box, PAUSED_ANSWER_TIME)
    except Unreachable as error:
        # If the pause caught a health check or another exec as it started, Docker answers only after an unpause.
        if error.code != "engine-timeout":
            raise
        return [UNLISTED]


def _lasting_work(box: Container, timeout: int) -> list[str]:
    init = "1" if box.engine.api.is_podman() else str(box.pid)  # Podman counts ids inside the container, Docker outside
    if not (first := work_among(box.engine.api.processes(box.id, timeout), init)):
        return []
    time.sleep(0.3)  # a health check comes and goes
    second = work_among(box.engine.api.processes(box.id, timeout), init)
    return [command.partition("/suspendable ")[2] or command for pid, command in second.items() if pid in first]


def work_among(rows: list[list[str]], init: str) -> dict[str, str]:
    """Returns the commands in the rows of `docker top` that are someone's work, by process id.

    Docker lists the container's own processes. Podman lists its namespace, which has the guard and some services too.
    """
    processes = [Process(pid, parent, _without_emulator(command)) for pid, parent, command in rows]
    sleeping = [each for each in processes if each.command == " ".join(IDLE_COMMAND)]
    idle = next((each.pid for each in sleeping if init == each.pid or each.parent in (init, "0")), None)
    services = {
        each.pid for each in processes if each.parent == "0" and each.command.startswith(" ".join(SERVICE_INIT))
    }
    while children := {each.pid for each in processes if each.parent in services} - services:
        services |= children
    # An SSH master waits for hours, with a child for each jump. A command that uses it shows by itself.
    resting = {each.pid for each in processes if re.match(r"ssh: .*\[mux\]\s*$|(\S*/)?ssh .*-W ", each.command)}
    resting |= {each.pid for each in processes if each.parent in resting}
    resting |= {each.pid for each in processes if DETACHED.match(each.command)}
    return {each.pid: each.command for each in processes if each.pid not in {init, idle, *resting, *services}}


def _without_emulator(command: str) -> str:
    """Rosetta and QEMU put themselves and the program's path first: /run/rosetta/rosetta /usr/bin/sleep sleep 9"""
    words = command.split(" ")
    if len(words) < 2 or not EMULATOR.fullmatch(words[0]):
        return command
    names_it_twice = len(words) > 2 and posixpath.basename(words[1]) == posixpath.basename(words[2])
    return " ".join(words[2:] if names_it_twice else words[1:])
