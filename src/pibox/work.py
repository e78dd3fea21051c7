"""One command, for each kind of target."""

import logging
from collections.abc import Callable
from contextvars import copy_context
from typing import NamedTuple

from pibox.output.console import AIM, Result, aimed, outcome
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
Step = Callable[[Workspace], Result]


class Work(NamedTuple):
    in_box: Step
    natively: Step | None = None
    makes_workspace: bool = False  # on a host that has none yet
    describes_host: bool = False
    is_of_engine: bool = False  # so it can be run from where no workspace may be
    runs_pi: bool = True  # natively, which needs an approval of its own


def with_aim(flag: str, step: Callable[[], Result]) -> Result:
    """Never raises. Advice in the result leads to the same place."""

    def aiming() -> Result:
        AIM.set(f"{AIM.get()} {flag}".strip())
        result = outcome(step, debug=log.isEnabledFor(logging.DEBUG))
        if error := result.error:
            error.message, error.hint = aimed(error.message), aimed(error.hint)
        return (
            result._replace(text=aimed(result.text)) if result.fields else result
        )  # else it is a command's own output

    return copy_context().run(aiming)
