"""Lets a command find the data of a project whose folder has moved. The fast path imports this module."""

from pibox.project.workspace import Workspace
from pibox.system.console import ask, can_ask


def may_be_new(workspace: Workspace) -> bool:
    """Whether it is on this machine's engine, and has yet to finish a first start there."""
    return not (workspace.native or workspace.cluster or workspace.remote or workspace.folder_id_file.exists())


def with_its_data(workspace: Workspace) -> Workspace:
    if not may_be_new(workspace) or not can_ask():
        return workspace
    from pibox.features.data.on_engine.moved import followed

    return followed(workspace, ask)
