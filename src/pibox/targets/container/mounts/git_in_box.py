"""Updates git's settings in a running box, and asks what keeps git from working there.

The fast path imports this module, so it must import nothing slow.
"""

import json
import logging

from pibox.core import resources
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import PYTHON
from pibox.targets.container.box import Box

log = logging.getLogger(__name__)


def update(box: Box, variables: dict[str, str]) -> None:
    """A container's variables cannot change. So a box gets newer settings in this way, also while it is busy."""
    try:
        box.as_user.call("converge.git", variables=variables)
    except StepFailed as error:
        reason = error.detail.rpartition("\n")[2]
        log.warning(
            "The box's git settings could not be updated: %s. To renew them, run: %s", reason, advise("recreate")
        )


def obstacles(box: Box) -> list[str]:
    """Returns a note for each thing that the workspace's repository needs and the box lacks."""
    source = (resources.CHECKS / "ask_git.py").read_text("utf-8")
    try:
        answer = json.loads(box.as_user_in(box.label("workspace")).run(PYTHON, "-IS", "-c", source).stdout)
    except StepFailed as error:
        return ["pibox could not find out whether git works in the box: " + error.detail.rpartition("\n")[2]]
    return [sentence for sentences in answer.values() for sentence in sentences]
