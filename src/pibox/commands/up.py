"""`up` and `recreate`. Until the cache has missed, this module imports nothing slow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pibox.core import inputs
from pibox.project.workspace import Workspace
from pibox.targets.kinds import cached_instance
from pibox.targets.protocol import Instance

if TYPE_CHECKING:
    from pibox.project.trust import Ask


def up(workspace: Workspace, ask: Ask, *, locked: bool = False, force: bool = False) -> Instance:
    """Locks, builds and starts, as far as each is needed. `force` replaces a box even while it is in use."""
    if not force and (cached := cached_instance(workspace)):
        return cached
    from pibox.commands.lock import lock_and_build
    from pibox.commands.mutex import box_mutex

    with inputs.recording(), box_mutex(workspace) as (target, _):
        project, build = lock_and_build(target, ask, locked=locked)
        return target.activate(build, project, force=force)
