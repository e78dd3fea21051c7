"""ask_pi.py PROBE_SOURCE TIMEOUT: runs on the target, starts its pi with the probe, and prints what happened.

Standard library of Python 3.9 only. pi is ended once the probe's journal has not grown for TIMEOUT seconds.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

TIME_LIMIT = 900


def wait(pi: subprocess.Popen[bytes], journal: Path, probe_timeout: float) -> int | None:
    """Waits for pi, and returns its exit status. Returns None if pi hung and had to be killed."""
    began = last_progress = time.monotonic()
    size = 0
    while pi.poll() is None:
        time.sleep(0.01)
        now = time.monotonic()
        if journal.stat().st_size != size:
            size, last_progress = journal.stat().st_size, now
        if now - last_progress > probe_timeout or now - began > TIME_LIMIT:
            break
    status = pi.poll()
    with suppress(ProcessLookupError):
        os.killpg(pi.pid, signal.SIGKILL)  # also whatever an extension started
    pi.wait()
    return status


def main(probe_source: str, probe_timeout: str) -> None:
    nonce = os.urandom(8).hex()
    with tempfile.TemporaryDirectory(prefix="pibox-probe-") as folder:
        probe, journal, output = (Path(folder, name) for name in ("probe.mjs", "journal", "output"))
        probe.write_text(probe_source, encoding="utf-8")
        journal.touch()
        environment = {**os.environ, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        environment.update(PIBOX_PROBE_JOURNAL=str(journal), PIBOX_PROBE_NONCE=nonce)
        arguments = ["--no-session", "-e", str(probe), "--provider", "pibox-probe", "--model", "none"]
        with output.open("wb") as sink:
            pi = subprocess.Popen(
                ["env", "pi", *arguments, "-p", f"/pibox-probe-{nonce}"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
            status = wait(pi, journal, float(probe_timeout))
        events = [json.loads(line) for line in journal.read_bytes().split(b"\n")[:-1]]
        answer = {
            "status": status,
            "output": output.read_bytes()[-4000:].decode("utf-8", "replace"),
            "events": [event for event in events if event.pop("nonce", None) == nonce],
        }
    sys.stdout.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
