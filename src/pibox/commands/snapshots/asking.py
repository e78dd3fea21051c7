"""Puts one question to pibox_entry.snapshots.commands."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.project import trust
from pibox.system import machine
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import Scope

Answer = dict[str, Any]
TIME_LIMIT = 4 * 3600
NO_CHECKPOINT_HINT = (
    "Every pi in a box takes them. If pi worked with --box, --host or --native, add the same flag here, in the "
    "project's main folder."
)


def ask_helper(target: MachineTarget, scope: Scope, command: str, *, writes: str = "", **arguments: Any) -> Answer:
    with target.snapshots().helper(scope, trust.last_approved(target.workspace), writes=writes) as helper:
        request: Answer = {"scope": scope, "store": helper.store, "old_store": helper.old_store}
        request |= {"command": command, "arguments": arguments}
        pipe = subprocess.PIPE
        process = machine.current().spawn(
            helper.command, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", start_new_session=True
        )
        try:
            output, errors = process.communicate(json.dumps(request).encode() + b"\n", timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            output, errors = b"", b"it did not finish in four hours"
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):  # with the git that it may be running
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if not output.endswith(b"\n"):
        machine.current().require()
        cause = errors.decode("utf-8", "replace").strip()[-2000:] or "it was ended"
        raise StepFailed("snapshot", f"The helper that reads the checkpoints failed: {cause}")
    answer: Answer = json.loads(output)
    if "error" in answer:
        raise _refusal(**answer["error"])
    return answer


def _refusal(code: str, message: str) -> PiboxError:
    if code == "none-yet":
        return BadInput("no-snapshot", message, NO_CHECKPOINT_HINT)
    if code == "no-snapshot":
        return BadInput(code, message, f"`{advise('undo', '--list')}` lists the checkpoints. Paths come after `--`.")
    if code == "left-out":
        return BadInput("usage", message, "It is private or hidden, holds a login, or can be built again.")
    if code == "no-path":
        return BadInput("usage", message, f"To list the paths that have changed, run: {advise('diff', '--stat')}")
    hint = "Nothing was changed. Wait until the agent has finished, or interrupt it. pi itself can stay open."
    return StepFailed(code, message, hint if code == "busy" else "")
