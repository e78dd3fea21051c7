"""ask_pi.py PROBE_SOURCE TIMEOUT [MODE]: runs on the target, starts its pi with the probe, and prints what happened.

In the mode `turn`, pi also gets prompts, as the JSON on stdin describes. See turn.mjs. In the mode `wanted`, a line on
stdin has the tools to expect, and a package that lacks one sees the start of a prompt. In the mode `all`, each does.

Standard library of Python 3.9 only. pi is ended once it has had TIMEOUT seconds without adding to the probe's journal.
The time that pi waits for a CPU or for the disk does not count, so a busy machine does not make it look hung.
"""

from __future__ import annotations

import glob
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

TIME_LIMIT = 900
JOURNAL_LIMIT = 16 * 2**20
OUTPUT_LIMIT = 256 * 2**20
OUTPUT_SHOWN = 4000
PROMPT = "Say nothing."
FIRST_SAMPLE = 1.0  # seconds after the journal last grew
SAMPLE_INTERVAL = 0.25
LONGEST_SAMPLE = 0.5  # a longer gap means that the box was paused, or the machine suspended
# For a turn. Without a container there is no way to take the network away, but most programs obey these.
NO_NETWORK = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), "http://127.0.0.1:0"),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
}


class Activity(NamedTuple):
    cpu_time: float
    is_busy: bool  # a thread is running, or waits for a CPU or for the disk


def stat_fields(path: str) -> list[bytes]:
    """Returns the fields of a stat file in /proc from the state on, or none if the process has ended."""
    try:
        return Path(path).read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def is_in_session(pid: int, session: int) -> bool:
    try:
        return os.getsid(pid) == session
    except OSError:
        return False


def processes_from_proc(session: int) -> Iterator[Activity]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        if is_in_session(int(pid), session):
            ticks = stat_fields(f"/proc/{pid}/stat")[11:15]  # user and system time, also of children that have ended
            threads = map(stat_fields, glob.glob(f"/proc/{pid}/task/*/stat"))
            is_busy = any(fields[0] in (b"R", b"D") for fields in threads if fields)
            yield Activity(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), is_busy)


def processes_from_ps(session: int) -> Iterator[Activity]:
    """Asks ps, because macOS has no /proc. There, a process has the state of its busiest thread."""
    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "state=", "-o", "time="]
    for line in subprocess.run(command, capture_output=True, text=True, env={"LC_ALL": "C"}).stdout.splitlines():
        pid, state, used = line.split()
        if is_in_session(int(pid), session):
            seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(used.split(":"))))
            yield Activity(seconds, state[0] in "RU")


def activity_of(session: int) -> Activity:
    """Adds up the processes of a session. If they cannot be listed, they count as asleep."""
    processes: list[Activity] = []
    with suppress(OSError, ValueError):
        processes = list(processes_from_proc(session) if sys.platform == "linux" else processes_from_ps(session))
    return Activity(sum(each.cpu_time for each in processes), any(each.is_busy for each in processes))


class Stall:
    """Counts the seconds that pi has had since its last progress: CPU time while it is busy, and else the clock."""

    def __init__(self, session: int) -> None:
        self.session = session
        self.seconds = 0.0
        self.sampled_at = time.monotonic()
        self.last: Activity | None = None

    def update(self) -> None:
        elapsed = time.monotonic() - self.sampled_at
        if elapsed < (SAMPLE_INTERVAL if self.last else FIRST_SAMPLE):
            return
        self.sampled_at += elapsed
        activity = activity_of(self.session)
        if self.last:
            used = max(activity.cpu_time - self.last.cpu_time, 0) if activity.is_busy else elapsed
            self.seconds += min(used, elapsed, LONGEST_SAMPLE)
        self.last = activity


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def wait(pi: subprocess.Popen[bytes], journal: IO[bytes], output: IO[bytes], timeout: float) -> dict[str, int]:
    """Waits until pi exits or hangs. If pi passes another limit first, it returns that limit's name and value."""
    began, size, stall = time.monotonic(), 0, Stall(pi.pid)
    while pi.poll() is None and stall.seconds <= timeout:
        time.sleep(0.01)
        if size_of(journal) != size:
            size, stall = size_of(journal), Stall(pi.pid)
        stall.update()
        if size > JOURNAL_LIMIT:
            return {"journal": JOURNAL_LIMIT}
        if size_of(output) > OUTPUT_LIMIT:
            return {"output": OUTPUT_LIMIT}
        if time.monotonic() - began > TIME_LIMIT:
            return {"time": TIME_LIMIT}
    return {}


def start_pi(folder: str, timeout: float, prompts: list[str], **variables: str) -> dict[str, Any]:
    """Runs pi once. The probe's command comes first, and again after each prompt."""
    nonce = os.urandom(8).hex()
    environment = {**os.environ, **variables, "PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PIBOX_SESSION": "off"}
    environment.update(PIBOX_PROBE_JOURNAL=f"{folder}/journal", PIBOX_PROBE_NONCE=nonce)
    arguments = ["--no-session", "-e", f"{folder}/probe.mjs", "--provider", "pibox-probe", "--model", "none"]
    command = f"/pibox-probe-{nonce}"
    with open(f"{folder}/journal", "w+b") as journal, open(f"{folder}/output", "w+b") as output:
        pi = subprocess.Popen(
            ["env", "pi", *arguments, "-p", command, *(each for prompt in prompts for each in (prompt, command))],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        exceeded = wait(pi, journal, output, timeout)
        status = pi.poll()  # None if pi has to be killed
        with suppress(ProcessLookupError):
            os.killpg(pi.pid, signal.SIGKILL)  # also whatever an extension started
        pi.wait()
        events = [json.loads(line) for line in journal.read(JOURNAL_LIMIT).split(b"\n")[:-1]]
        output.seek(max(size_of(output) - OUTPUT_SHOWN, 0))
        return {
            "status": status,
            "exceeded": exceeded,
            "output": output.read(OUTPUT_SHOWN).decode("utf-8", "replace"),
            "events": [event for event in events if event.pop("nonce", None) == nonce],
        }


def run_turn(folder: str, timeout: float, plan: dict[str, Any]) -> dict[str, Any]:
    """Adds the times of further starts to the turn's answer, if the plan asks for them."""
    for name, source in plan["modules"].items():
        Path(folder, name).write_text(source, encoding="utf-8")
    Path(folder, "steps.json").write_text(json.dumps(plan["steps"]))
    variables = {**NO_NETWORK, "PI_TIMING": "1"}
    prompts = [step["prompt"] for step in plan["steps"]]
    answer = start_pi(folder, timeout, prompts, PIBOX_PROBE_MODE="turn", **variables)
    for _ in range(plan["starts"] - 1 if any("report" in event for event in answer["events"]) else 0):
        events = start_pi(folder, timeout, [], PIBOX_PROBE_MODE="timing", **variables)["events"]
        answer["events"] += [event for event in events if "times" in event]
    return answer


def pass_on_wanted(folder: str, is_on_stdin: bool) -> None:
    """pibox starts pi first, and reads its config meanwhile."""
    with suppress(OSError):  # pi may have ended
        line = open(0, "rb", buffering=0, closefd=False).readline() if is_on_stdin else b""  # noqa: SIM115
        Path(folder, "draft").write_bytes(line or b"{}")
        os.rename(f"{folder}/draft", f"{folder}/wanted.json")


def main(probe_source: str, probe_timeout: str, mode: str = "") -> None:
    with tempfile.TemporaryDirectory(prefix="pibox-probe-") as folder:
        Path(folder, "probe.mjs").write_text(probe_source, encoding="utf-8")
        if mode == "turn":
            answer = run_turn(folder, float(probe_timeout), json.load(sys.stdin))
        else:
            threading.Thread(target=pass_on_wanted, args=[folder, mode == "wanted"], daemon=True).start()
            answer = start_pi(folder, float(probe_timeout), [PROMPT], PIBOX_PROBE_ALL="1" if mode == "all" else "")
    sys.stdout.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
