"""Compares what a box can reach with what its config gives it. The comparisons are pure."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pibox.system.engine.objects import Mount
from pibox.targets.container import relay
from pibox.targets.container.box import Box, masks_of
from pibox_entry.guard.plan import IN_THE_BOX
from pibox_ssh.spec import BUNDLE


class Access(NamedTuple):
    """What the engine does not report in the same way everywhere. A box keeps this in a label."""

    network: str
    gpus: str
    sources: dict[str, list[str]]  # the real path and the inode behind each mount of a host path, by its target

    @classmethod
    def of(cls, box: Box) -> "Access":
        return cls(*json.loads(box.label("access")))


def excess(box: Box, wanted: Access, mounts: Sequence[Mount]) -> list[str]:
    """Returns a sentence for each thing that the box can reach, and should not."""
    has, found = Access.of(box), []
    if has.network not in (wanted.network, "none"):
        found.append(f"The box is still on the network {has.network}.")
    if has.gpus and wanted.gpus not in (has.gpus, "all"):
        found.append("The box still has a GPU that the config no longer gives it.")
    by_target = {mount.target: mount for mount in mounts}
    for mount in (mount for mount in box.mounts if _reaches_outside(box, mount)):
        granted = by_target.get(mount.target)
        if not (granted and _has_same_source(mount, granted, has)):
            source = has.sources.get(mount.target, [mount.source])[0]
            found.append(f"The box still has {source} mounted at {mount.target}.")
        elif granted.read_only and not mount.read_only:
            found.append(f"The box can still write {mount.target}.")
    return found


def shortfall(box: Box, wanted: Access, mounts: Sequence[Mount], lost: Sequence[str]) -> list[str]:
    """Returns a sentence for each other difference. `lost` has the mounts that the box was given, but has lost."""
    has, found = Access.of(box), []
    if has.network == "none" != wanted.network:
        found.append(f"The box is not on the network {wanted.network}.")
    if wanted.gpus not in ("", has.gpus):
        found.append("The box does not have the GPUs in box.gpus.")
    standing = {mount.target: mount for mount in box.mounts if mount.target not in lost}
    for mount in mounts:
        if mount.target not in standing:
            is_guard = mount.read_only and mount.source == mount.target and _is_inside(box, mount.target)
            found.append(f"The box can write {mount.target}." if is_guard else f"{mount.target} is not mounted.")
        elif standing[mount.target].read_only and not mount.read_only:
            found.append(f"The box cannot write {mount.target}.")
    for target, (path, inode) in wanted.sources.items():
        if target in has.sources and has.sources[target][0] == path and has.sources[target][1] != inode:
            found.append(f"{path} was replaced, and the box still sees the old one at {target}.")
    return found


def _has_same_source(mount: Mount, granted: Mount, has: Access) -> bool:
    if mount.type == "volume" or granted.type == "volume":
        return (mount.type, mount.source) == (granted.type, granted.source)
    if mount.target in has.sources:
        return has.sources[mount.target][0] == granted.source
    return mount.source.endswith(granted.source) or mount.target == granted.source  # a virtual machine adds a prefix


def _reaches_outside(box: Box, mount: Mount) -> bool:
    """Leaves out the mounts that only protect parts of the workspace, and those that `up` empties in a busy box."""
    if mount.target in Access.of(box).sources:
        return True
    if mount.type == "volume":
        is_anonymous = len(mount.source) == 64 and "-" not in mount.source  # a VOLUME of the base image
        return not (is_anonymous or mount.source.startswith(f"{box.name}-private-") or mount.target == relay.FOLDER)
    if mount.target in (BUNDLE, IN_THE_BOX, *masks_of(box)):
        return False
    return not _is_inside(box, mount.target)


def _is_inside(box: Box, path: str) -> bool:
    return f"{path}/".startswith(f"{box.label('workspace')}/")
