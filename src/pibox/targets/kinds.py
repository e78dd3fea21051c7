"""Chooses the kind of target. Each kind is imported only when it is used, which keeps the fast path fast."""

from pibox.project.workspace import Workspace
from pibox.targets.container import up_cache
from pibox.targets.protocol import Instance, Target


def target_of(workspace: Workspace) -> Target:
    if workspace.native:
        from pibox.targets.native.target import NativeTarget

        return NativeTarget(workspace)
    from pibox.targets.container.target import ContainerTarget

    return ContainerTarget(workspace)


def cached_instance(workspace: Workspace) -> Instance | None:
    """Returns what the last `up` returned, if nothing that it read has changed. Only containers have a cache."""
    return None if workspace.native else up_cache.load(workspace)
