"""limited_jq.py: runs on the user's machine, and compiles or runs a jq program of the workspace within limits.

It reads {"program": ...} on stdin, with an "input" if the program is to be run. It prints the "results" as short JSON
texts, or jq's "error", or why the program was "stopped". jq cannot be interrupted, and macOS does not enforce a memory
limit, so jq runs in a child process that this one watches.
"""

from __future__ import annotations

import json
import multiprocessing
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import jq
import psutil

CPU_LIMIT = 10
MEMORY_LIMIT = 512 * 2**20


def work(request: dict[str, Any], answer: Connection) -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT)
    try:
        program = jq.compile(request["program"])
        results = program.input_text(request["input"]).all() if "input" in request else []
        answer.send({"results": [json.dumps(result)[:200] for result in results]})
    except ValueError as error:
        answer.send({"error": str(error)[:600]})


def watch(request: dict[str, Any]) -> dict[str, Any]:
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work, args=(request, theirs), daemon=True)
    worker.start()
    while worker.is_alive():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(worker.pid).memory_info().rss > MEMORY_LIMIT:
                worker.kill()
                return {"stopped": f"needs more than the limit of {MEMORY_LIMIT // 2**20} MiB of memory"}
        worker.join(0.01)
    if ours.poll():
        return dict(ours.recv())
    if worker.exitcode == -signal.SIGPROF:
        return {"stopped": f"needs more than the limit of {CPU_LIMIT} s of CPU time"}
    return {"stopped": "makes jq crash"}


if __name__ == "__main__":
    json.dump(watch(json.load(sys.stdin)), sys.stdout)
