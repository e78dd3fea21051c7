"""The warning of `setup` and `pi` that prompts would go to another provider than the default model's."""

import logging

from pibox.commands.doctor.keys import missing_default_key
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)


def warn_of_other_provider(workspace: Workspace) -> bool:
    """Returns whether it warned. If no provider has a key, pi itself says so."""
    missing = missing_default_key(trust.as_approved(workspace), target_of(workspace))
    if missing and missing.others:
        log.warning("%s %s", missing.problem, missing.remedy)
    return bool(missing and missing.others)
