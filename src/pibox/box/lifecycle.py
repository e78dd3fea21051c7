"""The commands that lock, build, start and stop. Each does what it depends on."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibox import certificates, relay, trust
from pibox.box import creation, git, git_watch, ports, shortcut, ssh_setup, switch, worktree
from pibox.box.keys import Keys
from pibox.box.spec import Spec, require_startable
from pibox.box.state import Box, Report, Status, converge, existing_box, find_box
from pibox.config.project import Project
from pibox.errors import BadInput, PiboxError
from pibox.image.build import Image, build
from pibox.image.pinning import pin
from pibox.pinning import Moves, Pinning, changing, pins_named, turn_at_lock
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
        status, helpers = _bring_up(spec, find_box(workspace.name), recreate, ssh)
        if status.box and not status.stale and helpers is not None:
            known = shortcut.Shortcut(status.box, spec.image.tag, keys, [*ssh.notes, *spec.covers.repository.notes])
            shortcut.remember(known, watched, helpers, spec.covers)
    return status, keys


def keys_of(project: Project) -> Keys:
    file = project.config.box.env_file
    return Keys(project.config.box.pass_env, os.path.realpath(project.host_path(file)) if file else None)


def running_box(workspace: Workspace, ask: trust.Ask) -> Box:
    box = up(workspace, ask, locked=False)[0].box
    assert box
    return box


def bring_up(spec: Spec, box: Box | None, recreate: bool) -> Status:
    return _bring_up(spec, box, recreate, ssh_setup.prepare(spec.project))[0]


def _bring_up(spec: Spec, box: Box | None, recreate: bool, ssh: ssh_setup.Prepared) -> tuple[Status, list[str] | None]:
    """Also the helpers that it has, or None where something is to be tried again."""
    project, workspace = spec.project, spec.project.workspace
    git_watch.begin(workspace)
    status = _start(spec, box, recreate)
    assert status.box
    if box and box.label("ssh") and project.ssh.keys != "agent":  # taken back, even from a busy box
        relay.remove(workspace.name, [relay.AGENT])
    helpers, taken = ports.connect(project, status.box)
    helpers += [f"{workspace.name}-{relay.AGENT}"] if project.ssh.keys == "agent" else []
    obstacle = ssh_setup.host_obstacle(project, status.box)
    notes = [*ssh.notes, *spec.covers.repository.notes, *([f"ssh: {obstacle}"] if obstacle else [])]
    # The boxes of one workspace all ask for the same ports, and the first gets them.
    notes, problems = ([*notes, *taken], ssh.problems) if workspace.box else (notes, [*ssh.problems, *taken])
    problems += [] if status.stale else creation.run_pending(project, status.box)
    return status.noting(notes, problems), None if problems else helpers


def _start(spec: Spec, box: Box | None, recreate: bool) -> Status:
    workspace = spec.project.workspace
    if box and not recreate:
        if spec.describes(box):
            report = converge(box) if box.running else switch.resume(box)
            return _current(spec, existing_box(workspace), report)
        if work := box.work():
            log.warning("The box is out of date, but busy with `%s`. To replace it, run: pibox recreate", work[0][:80])
            return Status.of(workspace, box, converge(box), stale=True)
    return _current(spec, *switch.replace(spec, box))


def _current(spec: Spec, box: Box, report: Report) -> Status:
    return Status.of(spec.project.workspace, box, report)._replace(image={"id": spec.image.id, "tag": spec.image.tag})


def _inputs(project: Project) -> shortcut.Stamps:
    paths = trust.host_paths(project)
    places = paths.pop("ssh.dir", []) + paths.pop("ssh.include", []) + paths.pop("box.env_file", [])
    places += [paths.pop(key)[0] for key in list(paths) if key.startswith("hosts.")]
    mounts, authorities = paths.pop("box.mounts", []), paths.pop("image.ca_certificates", certificates.default_files())
    return {
        "place": shortcut.stamps("place", mounts + places),
        "file": shortcut.stamps("file", [*authorities, *git.users_files(), trust.approvals_file(project.workspace)]),
        "tree": shortcut.stamps("tree", [*shortcut.own_code(), *(path for each in paths.values() for path in each)]),
    }


def down(workspace: Workspace) -> Box | None:
    """Reads no config, so a broken one never keeps a box running."""
    with changing(workspace):
        return remove_box(workspace)


def remove_box(workspace: Workspace) -> Box | None:
    switch.remove(switch.successor_name(workspace.name))
    if (box := find_box(workspace.name)) and (work := box.work()):
        log.warning("Ending what runs in the box: %s", ", ".join(command[:60] for command in work[:5]))
    removed = switch.remove(workspace.name)
    relay.remove(workspace.name)
    return removed
