"""The first step of `up --worktree`."""

from pibox.commands.turn import turn
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.container import worktree


def with_worktree(workspace: Workspace, ask: Ask, branch: str) -> Workspace:
    with turn(workspace):
        return worktree.create(approved_project(workspace, ask), branch)
