"""What a pi has changed, for the last line of `pibox pi`. The fast path imports this module."""

import json
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pibox.core.process import time_limit
from pibox.system.exec import Stream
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
    session, keeper = os.urandom(4).hex(), keeper._replace(own_session=True, stop_signal=signal.SIGKILL)
    with keeper.stream(stdin=True, timeout=None, check=False) as asked:
        yield command._replace(session=session)
        with suppress(KeyboardInterrupt, OSError), time_limit(TIME_LIMIT, asked.stop):  # the terminal may be closed
            answer = _summary(asked, session)
            if "error" in answer:
                log.warning("pibox cannot say what the session %s changed. %s", session, answer["error"]["message"])
            elif answer:
                report(answer)


def _summary(keeper: Stream, session: str) -> dict[str, Any]:
    with suppress(BrokenPipeError):
        keeper.stdin.write(json.dumps({"do": "summary", "session": session}).encode() + b"\n")
    keeper.end_input()
    # It must not wait for the keeper to exit, because on a busy machine Docker can lose the end of its input.
    if (output := keeper.stdout.readline()).endswith(b"\n"):
        return dict(json.loads(output))
    return {"error": {"message": keeper.errors[-300:] or "Its keeper has ended."}}
