"""The pod that hands out the tasks of one `pibox run --cluster`, and keeps the results until pibox fetches them.

It runs sshd, which accepts one key and runs only `answer`. Its claim has:

    setup.tar, pack   the user's pi set-up and commit
    tasks/N           each run's task
    attempts/N        the pods that have taken that task, one on each line
    stopped/N         there once the user has stopped that run
    results/N         what `collect` printed for it
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

FOLDER = "/depot"
SECRET = "/run/pibox/depot"  # `key`, which is the server's too, `key.pub`, `known_hosts` and `addresses`
MOVED = "/tmp/depot-address"  # from pibox. A pod that is being deleted no longer gets changes to its Secret
PORT = 2222
NOT_NEEDED = 3  # the status with which a task is refused, because it has a result or was stopped
BLOCK = 2**20


def serve(command: str) -> None:
    for name in ("attempts", "stopped", "results"):
        os.makedirs(f"{FOLDER}/{name}", exist_ok=True)
    settings = [f"Port {PORT}", f"HostKey {SECRET}/key", f"AuthorizedKeysFile {SECRET}/key.pub", "StrictModes no"]
    settings += ["AuthenticationMethods publickey", "UsePAM no", "DisableForwarding yes", "PermitTTY no"]
    settings += ["PidFile none", "MaxStartups 200", "LogLevel ERROR", f"ForceCommand {command}"]
    options = [word for setting in settings for word in ("-o", setting)]
    os.execv("/usr/bin/tini", ["tini", "--", "/usr/sbin/sshd", "-D", "-e", "-f", os.devnull, *options])


def answer() -> None:
    """The requests are `take N POD`, `read setup.tar`, `read pack`, and `put N POD SIZE`."""
    os.chdir(FOLDER)
    request, subject, *more = os.environ["SSH_ORIGINAL_COMMAND"].split()
    if request == "read" and subject in ("setup.tar", "pack"):
        _send(subject)
    elif request == "take":
        _take(int(subject), more[0])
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


def _take(index: int, pod: str) -> None:
    if os.path.exists(f"results/{index}") or os.path.exists(f"stopped/{index}"):
        sys.exit(NOT_NEEDED)
    if pod not in _attempts(index):
        with open(f"attempts/{index}", "a") as file:
            file.write(f"{pod}\n")
    _send(f"tasks/{index}")


def _put(index: int, pod: str, size: int) -> None:
    """A pod that was given up for lost may still report. Its successor's result is the one that counts."""
    draft = f"results/.{index}-{os.getpid()}"
    try:
        with open(draft, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file, BLOCK)
            file.flush()
            os.fsync(file.fileno())
        if os.path.getsize(draft) != size:
            sys.exit("The result was cut off.")
        with suppress(FileExistsError):
            if _attempts(index)[-1:] == [pod]:
                os.link(draft, f"results/{index}")
    finally:
        os.unlink(draft)


def ask(*request: object, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> int:
    """In a run's pod: sends a request until the depot has carried it out, or has said that it is NOT_NEEDED."""
    settings = ["BatchMode=yes", "ConnectTimeout=5", "ServerAliveInterval=15", "StrictHostKeyChecking=yes"]
    settings += ["HostKeyAlias=depot", f"UserKnownHostsFile={SECRET}/known_hosts", f"IdentityFile={SECRET}/key"]
    ssh = ["/usr/bin/ssh", "-F", "none", "-T", f"-p{PORT}", "-ldeveloper", *(f"-o{each}" for each in settings)]
    while True:
        for address in [*_words_in(MOVED), *_words_in(f"{SECRET}/addresses")]:
            for stream in filter(None, [stdin, stdout]):
                os.lseek(stream.fileno(), 0, os.SEEK_SET)
            command = [*ssh, address, *map(str, request)]
            status = subprocess.run(command, stdin=stdin or subprocess.DEVNULL, stdout=stdout).returncode
            if status in (0, NOT_NEEDED):
                return status
        time.sleep(3)
