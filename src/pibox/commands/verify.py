"""The first step of `verify`. This module imports nothing slow."""

from contextlib import AbstractContextManager, nullcontext

from pibox.project.workspace import Workspace
from pibox.targets.kinds import cached_instance
from pibox.verify.probe import Probe, probing


def early_probe(workspace: Workspace) -> AbstractContextManager[Probe | None]:
    """If the last `up` still holds, starts pi at once, so that pi loads its packages while pibox loads the config."""
    cached = cached_instance(workspace)
    return probing(cached.subject()) if cached else nullcontext()
