"""Locks and builds. Every command that needs a build gets it here."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibox.command.mutex import box_mutex, pins_mutex
from pibox.core import effects
from pibox.core.errors import BadInput, NeedsApproval, PiboxError
from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.paths import cache_folder
from pibox.project import file_changes, mcp_tools
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.pinning import LockOptions, Pinning, pins_named
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, Target

log = logging.getLogger(__name__)


@contextmanager
def before_switching() -> Iterator[None]:
    """Tells the user, if a step inside it fails or is interrupted, that what they had still works."""
    effects.untouched(file_changes.SUBJECT, "pibox.lock is unchanged.")
    effects.untouched("the box", "Your working pi is untouched.")
    try:
        yield
    except PiboxError as error:
        if not isinstance(error, BadInput):
            error.hint = f"pibox.lock and your working pi are untouched. {error.hint}".strip()
        raise


def lock(
    workspace: Workspace, ask: Ask, *, locked: bool, update: bool, only: list[str], accept_lost_tools: bool = False
) -> tuple[Pinning, list[Path]]:
    """Returns the pins, and the lock files that were written."""
    with box_mutex(workspace) as (target, _), pins_mutex(workspace):
        project = approved_project(workspace, ask)
        moving = pins_named(project, only) if update or only else []
        with before_switching():
            pinning = target.resolve(project, LockOptions(locked, moving, whole=True))
        pinning = pinning.accepting_lost_tools() if accept_lost_tools else pinning
        if accept_lost_tools:
            mcp_tools.forget(workspace)
        return pinning, pinning.save()


def build(workspace: Workspace, ask: Ask, *, locked: bool) -> Build:
    with box_mutex(workspace) as (target, _):
        return lock_and_build(target, ask, locked=locked, to_start=False)[1]


def lock_and_build(
    target: Target, ask: Ask, *, locked: bool, to_start: bool = True, in_place: bool = False
) -> tuple[ApprovedProject, Build]:
    """Loads the config, and returns it with its build. The lock is written only after the build has passed.

    With `in_place`, nothing is built if what runs can be brought up to date without that.
    """
    asked: set[object] = set()
    while True:
        try:
            return _lock_and_build(target, ask, locked=locked, to_start=to_start, in_place=in_place)
        except NeedsApproval as error:
            if error.fields.get("package") in asked:
                raise
            asked.add(error.fields.get("package"))
            log.info("%s", error.message)


def _lock_and_build(
    target: Target, ask: Ask, *, locked: bool, to_start: bool, in_place: bool
) -> tuple[ApprovedProject, Build]:
    def resolved(project: ApprovedProject) -> Pinning:
        if to_start:
            target.prepare(project)
        with before_switching():
            return target.resolve(project, LockOptions(locked))

    project = approved_project(target.workspace, ask)
    pinning = None if outdated(project, current_lock(project)) else resolved(project)
    with ExitStack() as writing:
        # If the lock needs writing, one of several hosts does so. The others wait, and then build side by side.
        if not pinning or pinning.will_write:
            writing.enter_context(pins_mutex(target.workspace))
            pinning = resolved(approved_project(target.workspace, ask))
            if not pinning.will_write:
                writing.close()
        with before_switching():
            built = (in_place and target.without_a_build(pinning)) or target.build(pinning)
            pinning = with_provided(target, pinning, built)
        pinning.save()
    return pinning.project, built


def with_provided(target: Target, pinning: Pinning, built: Build) -> Pinning:
    """Adds the tools that the build provides. One that existed already is probed only if nothing knows those."""
    verify_report, known = built.verify_report, cache_folder() / "provided" / digest_of(built.id)
    if not verify_report and pinning.lacks_provided and not pinning.locked:
        if built.tag and known.exists():
            return pinning.remembering(json.loads(known.read_bytes()))
        verify_report = target.probe(built, pinning.project, pinning.new, user_files=False, custom=False)
    if not verify_report or verify_report.tools is None:
        return pinning
    if built.tag:  # an image gives every project the same
        write_atomically(known, json.dumps(verify_report.packages).encode())
    return pinning.remembering(verify_report.packages)
