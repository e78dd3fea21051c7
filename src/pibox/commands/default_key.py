"""The warning of `setup` and `pi` that prompts would go to another provider than the default model's."""

import logging

from pibox.commands.doctor.keys import missing_default_key
from pibox.project.approved import ApprovedProject
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)


def warn_of_other_provider(project: ApprovedProject) -> bool:
    """Returns whether it warned. If no provider has a key, pi itself says so."""
    missing = missing_default_key(project, target_of(project.workspace))
    if missing and missing.others:
        log.warning("%s %s", missing.problem, missing.remedy)
    return bool(missing and missing.others)
