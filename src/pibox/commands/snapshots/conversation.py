"""Talks to the snapshot helper. The fast path imports this module."""

import json
import subprocess
from contextlib import suppress
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.process import LastOutput, time_limit
from pibox.system import machine
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.snapshots.scope import Scope

Answer = dict[str, Any]
TIME_LIMIT = 4 * 3600


class HelperFailed(StepFailed):
    """The helper did not start, or ended without an answer."""


class Conversation:
    def __init__(self, helper: SnapshotHelper, scope: Scope, command: str, **arguments: Any) -> None:
        """Starts the helper. It is in its own session, because Ctrl-C may be meant for pi."""
        pipe = subprocess.PIPE
        self.process = machine.current().spawn(
            helper.command, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", start_new_session=True
        )
        self.errors = LastOutput(self.process.stderr)
        where = {"scope": scope, "store": helper.store, "restic": helper.restic}
        self.send(json.dumps({**where, "command": command, "arguments": arguments}))

    def send(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `answer` then says why it has ended
            self.process.stdin.write(f"{line}\n".encode())
            self.process.stdin.flush()

    def answer(self) -> Answer:
        assert self.process.stdout
        with time_limit(TIME_LIMIT, self.process.kill):
            line = self.process.stdout.readline()
        if not line.endswith(b"\n"):
            self.leave()
            output = self.errors.text()
            machine.current().require()
            raise HelperFailed("snapshot", f"The snapshot helper failed: {output or 'it was ended'}")
        answer: Answer = json.loads(line)
        if "error" in answer:
            raise _refusal(**answer["error"])
        return answer

    def leave(self) -> None:
        """The helper finishes what it is doing, and then ends."""
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()


def _refusal(code: str, message: str) -> PiboxError:
    if code == "no-snapshot":
        return BadInput(code, message, f"`{advise('undo', '--list')}` lists the snapshots. Paths come after `--`.")
    if code == "left-out":
        return BadInput("usage", message, "It is private or hidden, holds a login, or can be built again.")
    if code == "no-path":
        return BadInput("usage", message, f"To list the paths that have changed, run: {advise('diff', '--stat')}")
    return StepFailed(code, message, "End it, and run this again." if code == "busy" else "")
