"""The pod that hands out the tasks of one `pibox run --cluster`, and keeps the results until pibox fetches them.

It runs sshd, which accepts one key and runs only `answer`. Its claim has:

    setup.tar, pack   the user's pi set-up, and the parcel that a clone is made from
    tasks/N           each run's task
    attempts/N        the pods that have taken that task, one on each line
    stopped/N         there once the user has stopped that run
    deliveries/N-M    the last that `collect` printed in the Mth of those pods
    results/N         there once that run has ended
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

from . import course, delivery
from .folder import Task

FOLDER = "/depot"
SECRET = "/run/pibox/depot"  # `key`, which is the server's too, `key.pub`, `known_hosts` and `addresses`
MOVED = "/tmp/depot-address"  # from pibox. A pod that is being deleted no longer gets changes to its Secret
PORT = 2222
NOT_NEEDED = 3  # the status with which a task is refused, because it has a result or was stopped
GOES_ON = 4  # the status with which a delivery is taken if the run has another phase
BLOCK = 2**20
MOST_ROOM = 2**30  # half of the largest bundle that pibox fetches


def serve(command: str) -> None:
    for name in ("attempts", "stopped", "deliveries", "results"):
        os.makedirs(f"{FOLDER}/{name}", exist_ok=True)
    settings = [f"Port {PORT}", f"HostKey {SECRET}/key", f"AuthorizedKeysFile {SECRET}/key.pub", "StrictModes no"]
    settings += ["AuthenticationMethods publickey", "UsePAM no", "DisableForwarding yes", "PermitTTY no"]
    settings += ["PidFile none", "MaxStartups 200", "LogLevel ERROR", f"ForceCommand {command}"]
    options = [word for setting in settings for word in ("-o", setting)]
    os.execv("/usr/bin/tini", ["tini", "--", "/usr/sbin/sshd", "-D", "-e", "-f", os.devnull, *options])


def answer() -> None:
    """The requests are `take N POD`, `read setup.tar`, `read pack`, `work N`, and `put N POD SIZE`."""
    os.chdir(FOLDER)
    request, subject, *more = os.environ["SSH_ORIGINAL_COMMAND"].split()
    if request == "read" and subject in ("setup.tar", "pack"):
        _send(subject)
    elif request == "take":
        _take(int(subject), more[0])
    elif request == "work":
        for path in _with_work(int(subject))[-1:]:
            _send(path)
    elif request == "put":
        _put(int(subject), more[0], int(more[1]))
    else:
        sys.exit(2)


def _send(path: str) -> None:
    with open(path, "rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer, BLOCK)


def _attempts(index: int) -> list[str]:
    return _words_in(f"attempts/{index}")


def _words_in(path: str) -> list[str]:
    with suppress(FileNotFoundError), open(path) as file:
        return file.read().split()
    return []


def _reports(index: int) -> dict[str, course.Record]:
    """Returns the progress in each pod's last delivery, by the delivery's file, the oldest first."""
    found = {}
    for path in (f"deliveries/{index}-{number}" for number in range(len(_attempts(index)))):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            found[path] = delivery.progress_in(file)
    return found


def _with_work(index: int) -> list[str]:
    return [path for path, report in _reports(index).items() if report.get("work")]


def _task(index: int) -> Task:
    """Returns the task with the record that its deliveries add up to."""
    with open(f"tasks/{index}", "rb") as file:
        task = Task(**json.load(file))
    record = task.record
    for report in _reports(index).values():
        record = record if record.get("state") else course.next_state(record, report, task.limits)
    return task._replace(record=record)


def _take(index: int, pod: str) -> None:
    task = _task(index)
    if task.record.get("state"):  # a lost pod may have used up its time or its money
        open(f"results/{index}", "w").close()
    if os.path.exists(f"results/{index}") or os.path.exists(f"stopped/{index}"):
        sys.exit(NOT_NEEDED)
    if pod not in _attempts(index):
        with open(f"attempts/{index}", "a") as file:
            file.write(f"{pod}\n")
    json.dump(task._replace(room=_room())._asdict(), sys.stdout)


def _room() -> int:
    """A pod's files end with it, so each run gets a share of half the free space. The other half is for the commits."""
    unfinished = len(os.listdir("tasks")) - len(os.listdir("results"))
    return min(MOST_ROOM, shutil.disk_usage(".").free // (2 * max(unfinished, 1)))


def _put(index: int, pod: str, size: int) -> None:
    """A pod that was given up for lost may still report. Its successor's work is what counts."""
    draft = f"deliveries/.{index}-{os.getpid()}"
    try:
        with open(draft, "w+b") as file:
            shutil.copyfileobj(sys.stdin.buffer, file, BLOCK)
            file.flush()
            os.fsync(file.fileno())
            if os.path.getsize(draft) != size:
                sys.exit("The delivery was cut off.")
            has_ended = delivery.progress_in(file).get("state")
        if _attempts(index)[-1:] != [pod]:
            sys.exit(NOT_NEEDED)
        os.replace(draft, f"deliveries/{index}-{len(_attempts(index)) - 1}")
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    if not (has_ended and _task(index).record.get("state")):
        sys.exit(GOES_ON)
    open(f"results/{index}", "w").close()


def result(index: str) -> None:
    """Prints one delivery for the whole run: its record, each log, and the last work."""
    os.chdir(FOLDER)
    sink, with_work = sys.stdout.buffer, _with_work(int(index))
    delivery.write_progress(sink, _task(int(index)).record)
    for path in _reports(int(index)):
        with open(path, "rb") as file:
            for item in delivery.items_in(file):
                if item.kind == "log":
                    delivery.write_item(sink, file, item)
    for path in reversed(with_work):
        with open(path, "rb") as file:
            items = [item for item in delivery.items_in(file) if item.kind not in ("progress", "log")]
            of_subagents = [item for item in items if item.kind == "transcript"][1:]
            for item in items if path == with_work[-1] else of_subagents:
                delivery.write_item(sink, file, item)


def ask(*request: object, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None, once: bool = False) -> int:
    """In a run's pod: sends a request until the depot has answered, and returns its status."""
    settings = ["BatchMode=yes", "ConnectTimeout=5", "ServerAliveInterval=15", "StrictHostKeyChecking=yes"]
    settings += ["HostKeyAlias=depot", f"UserKnownHostsFile={SECRET}/known_hosts", f"IdentityFile={SECRET}/key"]
    ssh = ["/usr/bin/ssh", "-F", "none", "-T", f"-p{PORT}", "-ldeveloper", *(f"-o{each}" for each in settings)]
    while True:
        for address in [*_words_in(MOVED), *_words_in(f"{SECRET}/addresses")]:
            for stream in filter(None, [stdin, stdout]):
                os.lseek(stream.fileno(), 0, os.SEEK_SET)
            command = [*ssh, address, *map(str, request)]
            status = subprocess.run(command, stdin=stdin or subprocess.DEVNULL, stdout=stdout).returncode
            if status in (0, NOT_NEEDED, GOES_ON):
                return status
        if once:
            return 1
        time.sleep(3)
