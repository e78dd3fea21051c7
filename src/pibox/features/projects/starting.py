"""`up` for the commands that a user starts a project with. The fast path imports this module."""

from pibox.command.up import up
from pibox.features.data.moved import may_be_new
from pibox.project.workspace import Workspace
from pibox.system.console import ask
from pibox.targets.protocol import Instance


def started(workspace: Workspace, *, locked: bool, for_pi: bool = False) -> tuple[Instance, bool]:
    """Also returns whether this was the project's first start."""
    if not may_be_new(workspace):
        return up(workspace, ask, locked=locked), False
    from pibox.features.projects import first_run

    return first_run.start(workspace, locked=locked, for_pi=for_pi)
