"""The steps of a run on a cluster. Each of the first three is a container of the run's pod.

take               gets the task from the depot, and fills the pod's volumes
work ON_CREATE     in the box: runs that script, and then the task
deliver            sends the work to the depot as it goes, and a last time when the box has ended, however it does
serve, answer      the depot itself
result N           in the depot: prints what a run has delivered
pack-setup         in the user's own box: prints a copy of their pi set-up as a tar file
on-a-copy COMMAND  there too: runs a command with such a copy as its home
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .. import privilege, ready
from ..converge import converge
from ..manifest import IMAGE_MANIFEST, read_manifest
from ..places import RUN_FOLDER, Places
from ..protocol import PROGRAM
from . import clone, commands, course, depot
from .folder import IN_A_HELPER, RunFolder, Task
from .runner import OUTPUT_KEPT, Runner
from .setup_copy import copy_setup

ALIVE, BEGUN = "alive", "begun"  # in the run's folder. The box locks the first, and then creates the second
BEGIN_TIME = 120
DRAFT_INTERVAL = 15


def _who() -> list[str]:
    return [os.environ["JOB_COMPLETION_INDEX"], os.environ["PIBOX_POD_NAME"]]


def _take() -> None:
    run = RunFolder(f"{IN_A_HELPER}/state")
    with tempfile.TemporaryFile() as task, tempfile.TemporaryFile() as setup, tempfile.TemporaryFile() as pack:
        if depot.ask("take", *_who(), stdout=task):
            sys.exit(depot.NOT_NEEDED)
        depot.ask("read", "setup.tar", stdout=setup)
        depot.ask("read", "pack", stdout=pack)
        for file in (task, setup, pack):
            os.lseek(file.fileno(), 0, os.SEEK_SET)
        run.set_task(Task(**json.load(task)))
        subprocess.run(["tar", "-xf-", "-C", Places.of_this_user().home], stdin=setup, check=True)
        commands.drop_root()
        clone.create(commands.CLONE, run, pack)
    with tempfile.TemporaryFile() as delivered:
        depot.ask("work", _who()[0], stdout=delivered)
        clone.catch_up(commands.CLONE, run, delivered)


def _work(on_create: str) -> None:
    run = RunFolder(RUN_FOLDER)
    fcntl.flock(os.open(run.lock_file, os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    try:
        if problem := " ".join(ready.last("problems")) or _create(run, on_create):
            run.set_progress({"state": "failed", "reason": course.not_started(run.task.record, problem)})
        else:
            Runner(run).carry_out()
    except Exception:
        run.log(traceback.format_exc())


def _create(run: RunFolder, script: str) -> str:
    """Returns the failure, if there is one. What on_create has left running goes on, and may keep the output open."""
    with tempfile.TemporaryFile() as output:
        status = subprocess.run(["sh", "-c", script], stdout=output, stderr=output).returncode
        output.seek(max(0, os.fstat(output.fileno()).st_size - 4 * OUTPUT_KEPT))
        text = output.read().decode("utf-8", "replace").replace("pibox: on_create", "on_create")
    if text:
        run.log(text)
    return f"{text[text.rfind('on_create: ') :].strip()[:500]}." if status else ""


def _deliver() -> None:
    """When the pod is deleted, the box ends at once, and this has the pod's grace period to save its work."""
    folder, deadline = f"{IN_A_HELPER}/state", time.monotonic() + BEGIN_TIME
    signal.signal(signal.SIGTERM, lambda *_: None)
    while not os.path.exists(f"{folder}/{BEGUN}") and time.monotonic() < deadline:
        time.sleep(0.1)
    run, has_ended = RunFolder(folder), threading.Event()

    def wait_for_the_box() -> None:
        fcntl.flock(os.open(f"{folder}/{ALIVE}", os.O_RDONLY | os.O_CREAT), fcntl.LOCK_SH)
        has_ended.set()

    threading.Thread(target=wait_for_the_box, daemon=True).start()
    pause, sent = float(DRAFT_INTERVAL), dict[str, Any]()
    while not has_ended.wait(pause):
        if (progress := run.progress()) != sent and run.task.record["phase"] == course.AGENT:
            began = time.monotonic()
            with suppress(subprocess.CalledProcessError):
                sent = progress if _send("draft") == depot.GOES_ON else sent
            pause = max(DRAFT_INTERVAL, 10 * (time.monotonic() - began))
    # A pod that fails is replaced. For the next phase of a run, the Job does not count that as a failure.
    if _send() == depot.GOES_ON:
        sys.exit(depot.GOES_ON if run.progress().get("state") else "The box ended before it was done.")


def _send(*draft: str) -> int:
    with tempfile.TemporaryFile() as result:
        subprocess.run([PROGRAM, "run.collect", *draft], stdout=result, check=True)
        return depot.ask("put", *_who(), os.fstat(result.fileno()).st_size, stdin=result, once=bool(draft))


def _pack_setup() -> None:
    with tempfile.TemporaryDirectory() as copy:
        copy_setup(Places.of_this_user(), copy)
        subprocess.run(["tar", "-cf-", "-C", copy, f"--files-from={os.devnull}", "--", *os.listdir(copy)], check=True)


def _on_a_copy(*command: str) -> None:
    with tempfile.TemporaryDirectory() as copy:
        copy_setup(own := Places.of_this_user(), copy)
        os.environ.update(HOME=copy, PI_CODING_AGENT_DIR=copy + os.path.realpath(own.agent)[len(own.home) :])
        converge(read_manifest(IMAGE_MANIFEST), Places.of_this_user())
        sys.exit(subprocess.run(command).returncode)


def _serve() -> None:
    depot.serve(f"{PROGRAM} job.answer")


def _at_home(step: Callable[..., None], *arguments: str) -> None:
    os.environ["HOME"] = privilege.HOME
    step(*arguments)


STEPS: dict[str, Callable[..., None]] = {
    "take": _take,
    "work": _work,
    "deliver": _deliver,
    "serve": _serve,
    "answer": depot.answer,
    "result": depot.result,
    "pack-setup": _pack_setup,
    "on-a-copy": _on_a_copy,
}
COMMANDS = {name: partial(_at_home, step) for name, step in STEPS.items()}
