"""limited_run.py COMMAND SECONDS BYTES: runs on the target, and runs the command of a `run` check within limits.

It prints how the command ended, and the end of its output, as JSON. It needs only Python 3.9.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

OUTPUT_KEPT = 2**16


def main(command: str, time_limit: str, output_limit: str) -> None:
    pipe, sink = os.pipe()  # this end stays open, so a command that closes its output is still waited for
    bash = ["bash", "-o", "pipefail", "-c", command]
    child = subprocess.Popen(bash, stdout=sink, stderr=sink, start_new_session=True)
    deadline, printed, tail, exceeded = time.monotonic() + int(time_limit), 0, b"", None
    while not exceeded and child.poll() is None:
        if select.select([pipe], [], [], 0.01)[0]:
            block = os.read(pipe, OUTPUT_KEPT)
            printed, tail = printed + len(block), (tail + block)[-OUTPUT_KEPT:]
        if printed > int(output_limit):
            exceeded = "output"
        elif time.monotonic() > deadline:
            exceeded = "time"
    if exceeded:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    if select.select([pipe], [], [], 0)[0]:
        tail += os.read(pipe, OUTPUT_KEPT)
    # A server that the command left in the background would die if nothing read its output.
    subprocess.Popen(["cat"], stdin=pipe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    ending = {"status": status if status >= 0 else 128 - status, "exceeded": exceeded}
    json.dump({**ending, "output": tail.decode("utf-8", "replace")}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
