"""What the host asks of a run.

prepare      as root in a helper: fills the run's volumes. Stdin has the task on one line, and then a git pack
start        in the box: starts the runner, which outlives this command
status       in the box: prints the progress, and whether the runner is at work
log [follow] in the box: prints the log. With `follow`, until the runner has ended
collect      as root in a helper: prints what the run has left. Each file is a line of JSON and then its bytes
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
from typing import Any

from .. import privilege
from ..actions import Obstacle
from ..places import RUN_FOLDER, Places
from .clone import Clone
from .folder import IN_A_HELPER, RunFolder, Task

BLOCK = 2**20


def _prepare() -> None:
    from .setup_copy import copy_setup

    with open(0, "rb", buffering=0, closefd=False) as stdin:  # unbuffered, because git reads the rest
        line = stdin.readline()
    (run := RunFolder(f"{IN_A_HELPER}/state")).set_task(Task(**json.loads(line)))
    copy_setup(Places.of_this_user(), f"{IN_A_HELPER}/home")
    subprocess.run(["chown", "-hR", "{}:{}".format(*privilege.wanted_ids()), IN_A_HELPER], check=True)
    drop_root()
    Clone(f"{IN_A_HELPER}/clone", run).create(0)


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


def _collect() -> None:
    agent = Places.of_this_user().agent
    drop_root()
    run = RunFolder(f"{IN_A_HELPER}/state")
    progress, bundle = run.progress(), None
    try:
        bundle = _bundle(run, progress)
    except (Obstacle, OSError, ValueError, TypeError) as error:
        progress = {**progress, "work": None, "problem": str(error)}
    content = json.dumps(progress).encode()
    sys.stdout.buffer.write(_header("progress", len(content)) + content)
    _send("log", run.log_file)
    for parent, _, names in (found for top in (run.sessions, f"{agent}/sessions") for found in os.walk(top)):
        for name in (name for name in names if name.endswith(".jsonl")):
            _send("transcript", f"{parent}/{name}")
    if bundle:
        _send("bundle", bundle)


def _bundle(run: RunFolder, progress: dict[str, Any]) -> str | None:
    """A run that was stopped has not committed its work yet. And a check may have destroyed that commit."""
    clone = Clone(f"{IN_A_HELPER}/clone", run)
    if progress.get("work"):
        with suppress(Obstacle):
            return clone.bundle(progress["work"])
    progress["work"] = clone.commit_the_rest()
    run.set_progress(progress)
    return clone.bundle(progress["work"])


def _header(kind: str, size: int) -> bytes:
    return json.dumps([kind, size]).encode() + b"\n"


def _send(kind: str, path: str) -> None:
    """The box has stopped, so no file changes meanwhile."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            sys.stdout.buffer.write(_header(kind, os.path.getsize(path)))
            shutil.copyfileobj(file, sys.stdout.buffer, BLOCK)


def main() -> None:
    commands: dict[str, Any] = {"prepare": _prepare, "start": _start, "status": _status}
    commands.update({"log": _log, "collect": _collect})
    try:
        commands[sys.argv[1]](*sys.argv[2:])
    except (Obstacle, OSError) as error:
        sys.exit(str(error))
