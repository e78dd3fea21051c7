"""What the host asks of a run.

prepare      as root in a helper: fills the run's volumes. Stdin has the task on one line, and then the parcel
start        in the box: starts the runner, which outlives this command
status       in the box: prints the progress, and whether the runner is at work
log [follow] in the box: prints the log. With `follow`, until the runner has ended
say          in the box: gives the agent a message, and says whether it has taken it
collect      as root in a helper: prints the delivery. With `draft`, it leaves the agent undisturbed
collect-here in the box, once the runner has ended: prints the delivery for the clone in this folder
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from typing import IO, Any

from .. import privilege
from ..places import RUN_FOLDER, Places
from ..protocol import EntryError
from . import clone, course, delivery, work
from .folder import IN_A_HELPER, RunFolder, Task

CLONE = f"{IN_A_HELPER}/clone"


def _prepare() -> None:
    from .setup_copy import copy_setup

    line = sys.stdin.buffer.readline()
    (run := RunFolder(f"{IN_A_HELPER}/state")).set_task(Task(**json.loads(line)))
    copy_setup(Places.of_this_user(), f"{IN_A_HELPER}/home")
    subprocess.run(["chown", "-hR", "{}:{}".format(*privilege.wanted_ids()), IN_A_HELPER], check=True)
    drop_root()
    clone.create(CLONE, run, sys.stdin.buffer)
    sys.stdin.buffer.read()  # the padding of the tar file


def drop_root() -> None:
    if not os.getuid():  # in a pod, nothing runs as root
        uid, gid = privilege.wanted_ids()
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
    os.environ["HOME"] = "/nonexistent"  # so that git reads no config from a home volume


def _start() -> None:
    from .runner import Runner

    run = RunFolder(RUN_FOLDER)
    fcntl.flock(os.open(run.lock_file, os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    if os.fork():
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        Runner(run).carry_out()
    except Exception:
        run.log(traceback.format_exc())


def _status() -> None:
    run = RunFolder(RUN_FOLDER)
    json.dump({"is_running": run.is_running(), "progress": run.progress()}, sys.stdout)


def _log(follow: str = "") -> None:
    run, sent = RunFolder(RUN_FOLDER), 0
    while True:
        is_last = not (follow and run.is_running())
        with suppress(FileNotFoundError), open(run.log_file, "rb") as file:
            file.seek(sent)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sent = file.tell()
        sys.stdout.buffer.flush()
        if is_last:
            return
        time.sleep(0.05)


def _say(message: str) -> bool:
    run = RunFolder(RUN_FOLDER)
    return run.is_running() and run.leave_message(message)


def _collect(draft: str = "") -> None:
    agent = Places.of_this_user().agent
    drop_root()
    collect(RunFolder(f"{IN_A_HELPER}/state"), CLONE, agent, sys.stdout.buffer, is_draft=bool(draft))


def _collect_here(folder: str) -> None:
    collect(RunFolder(RUN_FOLDER), folder, Places.of_this_user().agent, sys.stdout.buffer)


def collect(run: RunFolder, folder: str, agent: str, sink: IO[bytes], *, is_draft: bool = False) -> None:
    progress, parcels = run.progress(), []
    if is_draft:  # the last delivery follows at once
        progress.pop("state", None)
    try:
        if run.task.record["phase"] == course.AGENT:
            parcels = _parcels(run, folder, progress, is_draft)
    except (EntryError, OSError, ValueError, TypeError, KeyError) as error:
        progress = {**progress, "work": None, "problem": str(error)}
    delivery.write_progress(sink, progress)
    delivery.write_file(sink, "log", run.log_file)
    for parent, _, names in (found for top in (run.sessions, f"{agent}/sessions") for found in os.walk(top)):
        for name in sorted(name for name in names if name.endswith(".jsonl")):
            delivery.write_file(sink, "transcript", f"{parent}/{name}")
    for kind, repository, file in parcels:
        delivery.write_file(sink, kind, file, repository)


def _parcels(run: RunFolder, folder: str, progress: dict[str, Any], is_draft: bool) -> list[tuple[str, str, str]]:
    """A run that was stopped has not committed its work yet."""
    if progress.get("work"):
        with suppress(EntryError):
            return [*work.parcels(folder, run, progress["work"])]
    progress["work"] = work.commit_the_rest(folder, run, is_draft=is_draft)
    if not is_draft:
        run.set_progress(progress)
    return [*work.parcels(folder, run, progress["work"])]


COMMANDS = {
    "prepare": _prepare,
    "start": _start,
    "status": _status,
    "log": _log,
    "say": _say,
    "collect": _collect,
    "collect-here": _collect_here,
}
