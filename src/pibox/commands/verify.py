"""`verify`."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

from pibox.project.workspace import Workspace
from pibox.targets.kinds import cached_instance, target_of
from pibox.verify.probe import probing
from pibox.verify.report import VerifyReport

if TYPE_CHECKING:
    from pibox.project.trust import Ask


def verify(workspace: Workspace, ask: "Ask", *, connect: bool) -> VerifyReport:
    """If the last `up` still holds, pi starts at once, while pibox is still loading the config."""
    cached = cached_instance(workspace)
    with probing(cached.subject()) if cached else nullcontext() as probe:
        from pibox.project.config.project import load_project

        return target_of(workspace).verify(load_project(workspace), ask, connect=connect, probe=probe)
