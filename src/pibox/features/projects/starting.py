"""`up` for the commands that a user starts a project with. The fast path imports this module."""

from pibox.command.up import up
from pibox.project.workspace import Workspace
from pibox.system.console import ask, can_ask
from pibox.targets.protocol import Instance


def started(workspace: Workspace, *, locked: bool, for_pi: bool = False) -> tuple[Instance, bool]:
    """Also returns whether this was the project's first start."""
    if not _may_be_new(workspace):
        return up(workspace, ask, locked=locked), False
    from pibox.features.projects import first_run

    return first_run.start(workspace, locked=locked, for_pi=for_pi)


def with_its_data(workspace: Workspace) -> Workspace:
    """For any other command that needs what a project had before it was moved."""
    if not _may_be_new(workspace) or not can_ask():
        return workspace
    from pibox.features.projects.on_engine.moved import followed

    return followed(workspace, ask)


def _may_be_new(workspace: Workspace) -> bool:
    return not (workspace.native or workspace.cluster or workspace.remote or workspace.folder_id_file.exists())
