"""A new lock, and a new image or install, switched to only once they have passed on a copy of the user's set-up."""

import logging
from dataclasses import dataclass

from pibox import owned, trust
from pibox.box import shortcut
from pibox.box.lifecycle import leaving_all_untouched
from pibox.box.rehearsal import rehearse
from pibox.box.spec import Spec, require_startable
from pibox.box.starting import bring_up
from pibox.box.state import Status, find_box
from pibox.config.project import Project
from pibox.image.build import Image, build, current_image
from pibox.image.pinning import pin
from pibox.native import lifecycle as native
from pibox.native.site import Site
from pibox.native.state import State
from pibox.native.wanted import Wanted
from pibox.pinning import Moves, Pinning, changing, pins_named, turn_at_lock
from pibox.proof import Proof
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
REHEARSING = "Verifying it against a copy of your settings and extensions"


@dataclass(frozen=True)
class Upgrade:
    pinning: Pinning
    held_back: dict[str, str]  # the latest version of each package that pibox.toml keeps at another
    image: Image | None = None
    status: Status | State | None = None
    tools_before: list[str] | None = None
    tools_after: list[str] | None = None

    @property
    def switched(self) -> bool:
        return bool(self.image or self.status)


def upgrade(workspace: Workspace, ask: trust.Ask, *, only: list[str], check: bool) -> Upgrade:
    project = trust.approved_project(workspace, ask)
    if project.config.image.from_ and not check:
        raise project.refusal(
            ["image", "from"], "names a finished image. Run `pibox lock --update`, and push a new one"
        )
    with changing(workspace), turn_at_lock(project, moving=True):
        require_startable(project)
        moving = pins_named(project, only)
        with leaving_all_untouched():
            pinning = pin(project, Moves(moving=moving), pull=not check)
            held_back = pinning.held_back(moving)
            box, current = find_box(workspace), current_image(project)
            box_is_current = box is None or (current is not None and box.image_id == current.id)
            if check or (pinning.new == pinning.old and current and box_is_current):
                return Upgrade(pinning, held_back)
            image = build(pinning)
            try:
                log.info(REHEARSING)
                proof = _required(rehearse(project, image.id, pinning.new), "image")
                before = _tools_of(project, box.image_id if box else current.id if current else None, pinning)
                status = bring_up(Spec(project, image), box, recreate=False) if box else None
            except BaseException:
                if image.built:
                    owned.untag(image.tag)
                raise
        pinning.save()
        shortcut.forget(workspace)
    return Upgrade(pinning, held_back, image, status, before, proof.tools)


def upgrade_natively(workspace: Workspace, ask: trust.Ask, *, only: list[str], check: bool) -> Upgrade:
    project, site = trust.approved_project(workspace, ask, native=True), Site(workspace)
    with changing(workspace), turn_at_lock(project, moving=True):
        moving = pins_named(project, only)
        with native.leaving_it_untouched(site):
            pinning = native.pin(site, project, Moves(moving=moving))
            held_back, goal = pinning.held_back(moving), Wanted(site, project, pinning.new)
            seen = site.ask("look", wanted=goal.described, apply=False)
            if check or (pinning.new == pinning.old and seen["is_current"]):
                return Upgrade(pinning, held_back)
            new, before = native.build(goal, seen)[0], None
            log.info(REHEARSING)
            proof = _required(
                native.probe(site, project, new, goal.lock, with_users_files=True, custom=True), "install"
            )
            if old := seen["generation"]:
                log.info("Asking the old install for its tools")
                before = native.probe(site, project, old, pinning.old, with_users_files=True, custom=False).tools
            state = native.switch(site, project, new)
        pinning.save()
    return Upgrade(pinning, held_back, None, state, before, proof.tools)


def _required(proof: Proof, what: str) -> Proof:
    hint = "Mend what is named, or keep that package at its version in pibox.toml. --package upgrades one at a time."
    proof.require("upgrade-failed", f"The new {what} fails with your settings and extensions.", hint)
    return proof


def _tools_of(project: Project, image_id: str | None, pinning: Pinning) -> list[str] | None:
    if image_id is None:
        return None
    log.info("Asking the old image for its tools")
    return rehearse(project, image_id, pinning.old, custom=False).tools
