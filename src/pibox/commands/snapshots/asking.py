"""Puts one question to the snapshot helper."""

import os
import signal
from contextlib import suppress
from typing import Any

from pibox.commands.snapshots.conversation import Answer, Conversation
from pibox.project import trust
from pibox.targets.protocol import MachineTarget
from pibox_entry.snapshots.scope import Scope


def ask_helper(target: MachineTarget, scope: Scope, command: str, *, writes: str = "", **arguments: Any) -> Answer:
    with target.snapshots().helper(scope, trust.last_approved(target.workspace), writes=writes) as helper:
        conversation = Conversation(helper, scope, command, **arguments)
        try:
            answer = conversation.answer()
            conversation.leave()
            conversation.process.wait()
            return answer
        finally:
            if conversation.process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):  # with the restic that it may be running
                    os.killpg(conversation.process.pid, signal.SIGKILL)
            conversation.process.wait()
