"""What a pi has changed, for the last line of `pibox pi`. The fast path imports this module."""

import json
import logging
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pibox.system import machine
from pibox.targets.protocol import Instance, UserCommand
from pibox_entry.pi_arguments import may_run_tools

log = logging.getLogger(__name__)
TIME_LIMIT = 3600


@contextmanager
def with_summary(
    instance: Instance, command: UserCommand, report: Callable[[dict[str, Any]], None]
) -> Iterator[UserCommand]:
    """Yields the command to run. pi's own exit status counts, whatever happens here."""
    keeper = instance.keeper() if may_run_tools(command.argv[1:]) else None
    if not keeper or command.detach:
        yield command
        return
    # It starts now, so that it can answer at once. It is in its own session, because Ctrl-C may be meant for pi.
    pipe, session = subprocess.PIPE, os.urandom(4).hex()
    asked = machine.current().spawn(keeper, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", start_new_session=True)
    try:
        yield command._replace(session=session)
        with suppress(KeyboardInterrupt, OSError, subprocess.TimeoutExpired):  # the terminal may have been closed
            request = json.dumps({"do": "summary", "session": session}).encode()
            output, errors = asked.communicate(request + b"\n", timeout=TIME_LIMIT)
            cause = errors.decode("utf-8", "replace").strip()[-300:] or "Its keeper has ended."
            answer = json.loads(output) if output.endswith(b"\n") else {"error": {"message": cause}}
            if "error" in answer:
                log.warning("pibox cannot say what the session %s changed. %s", session, answer["error"]["message"])
            elif answer:
                report(answer)
    finally:
        asked.kill()
        asked.wait()
