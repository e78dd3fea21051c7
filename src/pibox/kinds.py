"""Chooses the kind of target. Each kind is imported only when it is used, which keeps the fast path fast."""

from pibox.box import shortcut
from pibox.target import Instance, Target
from pibox.workspace import Workspace


def target_of(workspace: Workspace) -> Target:
    if workspace.native:
        from pibox.native.target import NativeTarget

        return NativeTarget(workspace)
    from pibox.box.target import ContainerTarget

    return ContainerTarget(workspace)


def cached_instance(workspace: Workspace) -> Instance | None:
    """Returns what the last `up` returned, if nothing that it read has changed. Only containers have a cache."""
    return None if workspace.native else shortcut.recall(workspace)
