"""Stands between an editor and the ACP adapter in the box. The fast path imports this module.

ACP lets an agent ask the editor to read files and to run commands, which would happen outside the box. The adapter
never does, but the agent can write to the adapter's output. So only the messages of a conversation are passed on.
"""

import json
import logging
import re
from collections.abc import Sequence
from typing import IO

from pibox.system.console import show_line

log = logging.getLogger(__name__)
PASSED_ON = ("session/update", "session/request_permission")
LINE_LIMIT = 64 * 2**20


def is_an_adapter(argv: Sequence[str]) -> bool:
    """Also with npx, and with a version."""
    return any(re.fullmatch(r"(.*/)?pi-acp(@.*)?", word) for word in argv[: 4 if argv[:1] == ["npx"] else 1])


def _without_logins(table: dict[str, object]) -> dict[str, object]:
    """A way to log in names a command or variables, which the editor's login button would use outside the box."""
    return {key: [] if key == "authMethods" else value for key, value in table.items() if key != "terminal-auth"}


def pass_on_conversation(output: IO[bytes]) -> None:
    while line := output.readline(LINE_LIMIT):
        try:
            message = json.loads(line, object_hook=_without_logins)
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict) and message.get("method", PASSED_ON[0]) in PASSED_ON:
            show_line(json.dumps(message))  # written anew, so that the editor reads what pibox has read
        elif line.strip():
            log.warning("This was not passed on to the editor: %s", line[:200].decode("utf-8", "replace").strip())
