"""Tells the work that someone runs in a box from the processes that every box has."""

import posixpath
import re
import time
from typing import Any, NamedTuple

from pibox import engine

IDLE_COMMAND = ("/bin/sleep", "infinity")
DETACHED = "tmux -L pibox-detached"  # it outlives its pi, to keep the last screen
EMULATOR = re.compile(r"\[?(\S*/)?(rosetta|qemu-\w+(-static)?|\w+-binfmt-P)\]?")


class Process(NamedTuple):
    pid: str
    parent: str
    command: str


def work_in(container: dict[str, Any]) -> list[str]:
    """Returns the commands that run in a running or paused box. It looks twice, as a health check comes and goes."""
    if engine.program() == "podman" and container["State"]["Status"] == "paused":
        return ["(paused processes, which Podman cannot list)"]
    if not (first := _look(container)):
        return []
    time.sleep(0.3)
    lasting = (command for pid, command in _look(container).items() if pid in first)
    return [command.partition("/suspendable ")[2] or command for command in lasting]


def _look(container: dict[str, Any]) -> dict[str, str]:
    if engine.program() == "podman":  # which counts process ids inside the container. Docker counts them outside
        return work_among(engine.docker("top", container["Id"], "pid", "ppid", "args"), init="1")
    return work_among(engine.docker("top", container["Id"], "-o", "pid,ppid,args"), str(container["State"]["Pid"]))


def work_among(table: str, init: str) -> dict[str, str]:
    """Returns the commands in the output of `docker top` that are someone's work, by process id."""
    rows = (line.strip().split(None, 2) for line in table.splitlines()[1:])
    processes = [Process(pid, parent, _without_emulator(command)) for pid, parent, command in rows]
    of_init = [each for each in processes if each.parent == init]
    idle = next((each.pid for each in of_init if each.command == " ".join(IDLE_COMMAND)), None)
    # An SSH master waits for hours, with a child for each jump. A command that uses it shows by itself.
    resting = {each.pid for each in processes if re.match(r"ssh: .*\[mux\]\s*$|(\S*/)?ssh .*-W ", each.command)}
    resting |= {each.pid for each in processes if each.parent in resting}
    resting |= {each.pid for each in of_init if each.command.startswith(DETACHED)}
    return {each.pid: each.command for each in processes if each.pid not in {init, idle, *resting}}


def _without_emulator(command: str) -> str:
    """Rosetta and QEMU put themselves and the program's path first: /run/rosetta/rosetta /usr/bin/sleep sleep 9"""
    words = command.split(" ")
    if len(words) < 2 or not EMULATOR.fullmatch(words[0]):
        return command
    names_it_twice = len(words) > 2 and posixpath.basename(words[1]) == posixpath.basename(words[2])
    return " ".join(words[2:] if names_it_twice else words[1:])
