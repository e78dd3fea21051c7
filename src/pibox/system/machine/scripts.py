"""Runs a Python script on a machine, and streams its output."""

import subprocess
import tempfile
from collections.abc import Iterator

from pibox.core.errors import Unreachable
from pibox.core.process import time_limit
from pibox.system import machine

TIME_LIMIT = 3600


def lines_of(python: list[str], source: str, *arguments: str) -> Iterator[bytes]:
    """`python` is the command that starts Python on the current machine."""
    command = [*python, "-IS", "-c", source, *arguments]
    with (
        tempfile.TemporaryFile() as stderr,
        machine.current().spawn(
            command, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        ) as process,
    ):
        try:
            with time_limit(TIME_LIMIT, process.kill):
                yield from process.stdout or ()
                process.wait()
        finally:
            process.kill()
        if process.returncode:
            machine.current().require()
            stderr.seek(0)
            cause = stderr.read().decode("utf-8", "replace")[-500:]
            raise Unreachable("unread", f"Could not read pi's files: {cause}")
