"""A new lock and a new image, switched to only once they have passed on a copy of the user's own set-up."""

import logging
from dataclasses import dataclass

from pibox import engine, trust
from pibox.box import shortcut
from pibox.box.lifecycle import approved_project, bring_up, changing, leaving_all_untouched, pins_named
from pibox.box.rehearsal import rehearse
from pibox.box.spec import Spec, require_startable
from pibox.box.state import Status, find_box
from pibox.config.project import Project
from pibox.config.sources import Npm
from pibox.errors import StepFailed
from pibox.image.build import Image, build, current_image
from pibox.image.pinning import Pinning, pin
from pibox.image.resolver import resolve_in_container
from pibox.lock.update import Request, wanted
from pibox.verify import Proof
from pibox.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Upgrade:
    pinning: Pinning
    held_back: dict[str, str]  # the latest version of each package that pibox.toml keeps at another
    image: Image | None = None  # None where nothing was switched
    status: Status | None = None
    tools_before: list[str] | None = None
    tools_after: list[str] | None = None


def upgrade(workspace: Workspace, ask: trust.Ask, *, only: list[str], check: bool) -> Upgrade:
    with changing(workspace):
        project = approved_project(workspace, ask)
        require_startable(project)
        moving = pins_named(project, only)
        with leaving_all_untouched():
            pinning = pin(project, moving=moving, pull=not check)
            held_back = _held_back(pinning, moving)
            box, current = find_box(workspace.name), current_image(project)
            box_is_current = box is None or (current is not None and box.image_id == current.id)
            if check or (pinning.new == pinning.old and current and box_is_current):
                return Upgrade(pinning, held_back)
            image = build(pinning)
            try:
                proof = _require_rehearsal(project, image, pinning)
                before = _tools_of(project, box.image_id if box else current.id if current else None, pinning)
                status = bring_up(Spec(project, image), box, recreate=False) if box else None
            except BaseException:
                if image.built:
                    engine.run("rmi", "--no-prune", image.tag)
                raise
        pinning.save()
        shortcut.forget(workspace)
    return Upgrade(pinning, held_back, image, status, before, proof.tools)


def _held_back(pinning: Pinning, names: list[str]) -> dict[str, str]:
    origins = {name: package.origin for name, package in wanted(pinning.project).items() if name in names}
    requests = {
        name: Request(f"{origin.name}@latest", None, None, {}, peek=True)
        for name, origin in origins.items()
        if isinstance(origin, Npm) and origin.range != "latest"
    }
    answers = resolve_in_container(pinning.project, pinning.base, requests) if requests else {}
    latest = {name: answer["version"] for name, answer in answers.items() if "version" in answer}
    return {name: version for name, version in latest.items() if version != pinning.new.pins[name].version}


def _require_rehearsal(project: Project, image: Image, pinning: Pinning) -> Proof:
    log.info("Verifying it against a copy of your settings and extensions")
    proof = rehearse(project, image.id, pinning.new)
    if lines := proof.objections():
        raise StepFailed(
            "upgrade-failed",
            "\n  ".join(["The new image fails with your settings and extensions.", *lines]),
            "Mend what is named, or keep that package at its version in pibox.toml. --package upgrades one at a time.",
            checks=proof.checks,
        )
    return proof


def _tools_of(project: Project, image_id: str | None, pinning: Pinning) -> list[str] | None:
    if image_id is None:
        return None
    log.info("Asking the old image for its tools")
    return rehearse(project, image_id, pinning.old, custom=False).tools
