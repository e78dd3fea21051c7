"""Chooses the kind of target. Each kind is imported only when it is used, which keeps the fast path fast."""

from pibox.project.workspace import Workspace
from pibox.targets.protocol import BoxTarget, Instance, MachineTarget, Target


def target_of(workspace: Workspace) -> Target:
    return box_target_of(workspace) if workspace.cluster else machine_target_of(workspace)


def machine_target_of(workspace: Workspace) -> MachineTarget:
    """For a command that takes no --cluster."""
    assert not workspace.cluster
    if workspace.native:
        from pibox.targets.native.target import NativeTarget

        return NativeTarget(workspace)
    from pibox.targets.container.target import ContainerTarget

    return ContainerTarget(workspace)


def box_target_of(workspace: Workspace) -> BoxTarget:
    if workspace.cluster:
        from pibox.targets.pod.target import PodTarget

        return PodTarget(workspace)
    from pibox.targets.container.target import ContainerTarget

    return ContainerTarget(workspace)


def cached_instance(workspace: Workspace) -> Instance | None:
    """Returns what the last `up` returned, if nothing that it read has changed. A native install has no cache."""
    if workspace.cluster:
        from pibox.targets.pod import instance as pod

        return pod.cached(workspace)
    from pibox.targets.container import instance as container

    return None if workspace.native else container.cached(workspace)
