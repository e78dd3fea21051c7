"""Timing and peak memory of whole commands.

Peak memory: The resident size of the command's largest process. For a host command, it is the highest of six
  commands.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pibox.core.errors import StepFailed

Command = Sequence[str | Path]
# A child's peak starts at its parent's size, so the parent is a Python that has imported next to nothing.
PEAK = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Row:
    what: str
    value: float
    limit: float  # a ratio where there is a peer, else in `unit`
    peer: str = ""
    peer_value: float = 1
    unit: str = "MiB"

    @property
    def met(self) -> bool:
        return self.value / self.peer_value <= self.limit


def run(command: Command) -> str:
    """A command that fails is no measurement."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise StepFailed("bench", f"{list(command)} exited with {done.returncode}: {done.stdout}{done.stderr}"[-3000:])
    return done.stdout.strip()


def seconds(*commands: Command) -> float:
    began = time.perf_counter()
    for command in commands:
        run(command)
    return time.perf_counter() - began


def medians(
    commands: Mapping[str, Command], runs: int, between: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """Seconds. The commands take turns, so that noise falls on all alike, and the first round is not counted."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(runs + 1):
        for name, command in commands.items():
            times[name].append(seconds(command))
            between()
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def peak_mib(command: Command, python: Command = (sys.executable,)) -> float:
    """Of the largest process among the command and its children."""
    return float(run([*python, "-IS", "-c", PEAK, *command]))


def container_mib(name: str) -> float:
    """As `docker stats` has it, with the files that the container holds in memory."""
    used = run(["docker", "stats", "--no-stream", "--format={{.MemUsage}}", name]).split()[0]
    return float(used[:-3]) * {"KiB": 2**-10, "MiB": 1, "GiB": 2**10}[used[-3:]]
