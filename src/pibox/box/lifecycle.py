"""The commands that lock, build, start and stop. Each does what it depends on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibox import certificates, relay, trust
from pibox.box import git, shortcut, ssh_setup, switch, worktree
from pibox.box.keys import Keys
from pibox.box.spec import Spec, require_startable
from pibox.box.starting import keys_of, with_helpers
from pibox.box.state import Box, Status, find_box
from pibox.config.project import Project
from pibox.errors import BadInput, PiboxError
from pibox.grants import host_paths
from pibox.image.build import Image, build
from pibox.image.pinning import pin
from pibox.lock.npmrc import npmrc_file
from pibox.pinning import Moves, Pinning, changing, pins_named, turn_at_lock
from pibox.seal import journal, rules
from pibox.trust import approved_project
from pibox.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def leaving_all_untouched() -> Iterator[None]:
    try:
        yield
    except PiboxError as error:
        if not isinstance(error, BadInput):
            error.hint = f"The lock, the last good image and the box are untouched. {error.hint}".strip()
        raise


def lock(
    workspace: Workspace, ask: trust.Ask, *, locked: bool, update: bool, only: list[str]
) -> tuple[Pinning, list[Path]]:
    with changing(workspace):
        project = approved_project(workspace, ask)
        moving = pins_named(project, only) if update or only else []
        with turn_at_lock(project, moving=bool(moving)), leaving_all_untouched():
            pinning = pin(project, Moves(locked, moving, whole=True))
            return pinning, pinning.save()


def build_image(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> Image:
    with changing(workspace):
        image = lock_and_build(approved_project(workspace, ask), locked)
        if image.built:  # from a base that changed, perhaps, which the shortcut cannot see
            shortcut.forget(workspace)
    return image


def lock_and_build(project: Project, locked: bool) -> Image:
    with turn_at_lock(project):
        with leaving_all_untouched():
            pinning = pin(project, Moves(locked))
            image = build(pinning)
        pinning.save()
    return image


def up(workspace: Workspace, ask: trust.Ask, *, locked: bool, recreate: bool = False) -> tuple[Status, Keys]:
    """The box's status, and what its commands are passed."""
    with changing(workspace):
        config_stamp = shortcut.stamps("file", workspace.layer_files.values())  # first, so no edit is missed
        project = approved_project(workspace, ask)
        worktree.require_not_lost(workspace)
        require_startable(project)
        watched, keys = _inputs(project), keys_of(project)
        spec = Spec(project, lock_and_build(project, locked))
        watched["file"] |= config_stamp | shortcut.stamps("file", [workspace.lock_file, workspace.own_lock_file])
        ssh = ssh_setup.prepare(project)
        watched["file"] |= shortcut.stamps("file", ssh.watched)
        shortcut.forget(workspace)
        status, helpers = with_helpers(spec, find_box(workspace), recreate, ssh)
        if status.box and not status.stale and helpers is not None:
            known = shortcut.Shortcut(status.box, spec.image.tag, keys, [*ssh.notes, *spec.covers.notes])
            shortcut.remember(known, watched, helpers, spec.covers)
    return status, keys


def running_box(workspace: Workspace, ask: trust.Ask) -> Box:
    box = up(workspace, ask, locked=False)[0].box
    assert box
    return box


def _inputs(project: Project) -> shortcut.Stamps:
    paths = host_paths(project)
    places = paths.pop("ssh.dir", []) + paths.pop("ssh.include", []) + paths.pop("box.env_file", [])
    places += [paths.pop(key)[0] for key in list(paths) if key.startswith("hosts.")]
    mounts, authorities = paths.pop("box.mounts", []), paths.pop("image.ca_certificates", certificates.default_files())
    registry_files = [npmrc_file(), *rules.pip_files()] if project.config.seal else []
    return {
        "place": shortcut.stamps("place", mounts + places),
        "file": shortcut.stamps(
            "file", [*authorities, *git.users_files(), *registry_files, trust.approvals_file(project.workspace)]
        ),
        "tree": shortcut.stamps("tree", [*shortcut.own_code(), *(path for each in paths.values() for path in each)]),
    }


def down(workspace: Workspace) -> Box | None:
    """Reads no config, so a broken one never keeps a box running."""
    with changing(workspace):
        return remove_box(workspace)


def remove_box(workspace: Workspace) -> Box | None:
    box = find_box(workspace)
    switch.remove(switch.successor_name(workspace.name))
    if box and (work := box.work()):
        log.warning("Ending what runs in the box: %s", ", ".join(command[:60] for command in work[:5]))
    removed = switch.remove(workspace.name)
    journal.put_aside(workspace)
    relay.remove(workspace.name)
    return removed
