"""The first step of `up --worktree`."""

from pibox.commands.mutex import box_mutex
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.container import worktree


def with_worktree(workspace: Workspace, ask: Ask, branch: str) -> Workspace:
    with box_mutex(workspace):
        return worktree.create(approved_project(workspace, ask), branch)
