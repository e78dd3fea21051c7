"""The commands that change a native install. A new generation is switched to only once pi has loaded it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pibox import trust
from pibox.config.project import Project
from pibox.errors import PiboxError, StepFailed
from pibox.lock.file import Lock
from pibox.lock.npm_errors import vendor_failure
from pibox.lock.update import Request
from pibox.native import programs, wanted
from pibox.native.site import Site
from pibox.native.state import State
from pibox.pinning import Moves, Pinning, changing, pin_with, pins_named, starting_pair, turn_at_lock
from pibox.proof import Proof
from pibox.targets.uploads import disk_full
from pibox.verify import PROBE_HINT, verify
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
ROOM = {"node": 300 * 2**20, "search": 30 * 2**20, "pi": 300 * 2**20}  # while they are being installed


def pin(site: Site, project: Project, moves: Moves) -> Pinning:
    def resolve(requests: dict[str, Request]) -> dict[str, Any]:
        _equip(site, site.ask("look", wanted=None, apply=False))
        return wanted.resolve(site, project, requests)

    pair = starting_pair(project, moves)
    return pin_with(resolve, pair, pair.base if pair.base and pair.base.image == project.base else None, moves)


def lock(
    workspace: Workspace, ask: trust.Ask, *, locked: bool, update: bool, only: list[str]
) -> tuple[Pinning, list[Path]]:
    project = trust.approved_project(workspace, ask, native=True)
    moving = pins_named(project, only) if update or only else []
    with turn_at_lock(project, moving=bool(moving)):
        pinning = pin(Site(workspace), project, Moves(locked, moving, whole=True))
        return pinning, pinning.save()


def up(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> State:
    with changing(workspace):
        project, site = trust.approved_project(workspace, ask, native=True), Site(workspace)
        with turn_at_lock(project), leaving_it_untouched(site):
            pinning = pin(site, project, Moves(locked))
            goal = wanted.Wanted(site, project, pinning.new)
            seen = site.ask("look", wanted=goal.described, apply=True)
            generation = None if seen["is_current"] else build(goal, seen)[0]
            pinning.save()
        return switch(site, project, generation) if generation else State(site, project, seen, stale=False)


@contextmanager
def leaving_it_untouched(site: Site) -> Iterator[None]:
    try:
        yield
    except StepFailed as error:
        if error.code != "disk-full":
            error.hint = f"The lock, the last good install and pi's settings are untouched. {error.hint}".strip()
        if error.code in ("probe-failed", "upgrade-failed"):
            with suppress(PiboxError):
                site.ask("discard")
        raise


def _equip(site: Site, seen: dict[str, Any]) -> None:
    needed = sum(ROOM.get(name, 0) for name in (*seen["lacks_programs"], *({"pi"} & set(seen["lacks_packages"]))))
    if 0 <= site.facts.free < needed:
        found = f"{site.root} needs {needed >> 20} MiB, and {site.facts.free >> 20} MiB are free."
        raise disk_full(site.machine, found)
    programs.equip(site, seen["lacks_programs"])


def build(goal: wanted.Wanted, seen: dict[str, Any]) -> tuple[str, Proof]:
    """A generation that has passed on an empty home."""
    site = goal.site
    _equip(site, seen)
    if seen["lacks_packages"]:
        log.info("Installing %s", ", ".join(seen["lacks_packages"]))
    answer = goal.install(seen["lacks_packages"])
    for name, failure in answer["packages"].items():
        code, message = failure["error"]["code"], failure["error"]["message"]
        if code == "ENOSPC" or "No space left" in message or "ENOSPC" in message:
            raise disk_full(site.machine, f"{site.root} has no room for {name}.")
        raise vendor_failure(name, code, message, native=True)
    log.info("Asking pi what it loads")
    proof = probe(site, goal.project, answer["generation"], goal.lock, with_users_files=False, custom=False)
    proof.require("probe-failed", "The new install did not pass its checks, and is not in use.", PROBE_HINT)
    return answer["generation"], proof


def probe(
    site: Site, project: Project, generation: str, lock: Lock | None, *, with_users_files: bool, custom: bool
) -> Proof:
    trial = site.ask("trial", generation=generation, with_users_files=with_users_files)
    if trial["problems"] and not with_users_files:
        raise StepFailed("probe-failed", "\n".join(trial["problems"]), PROBE_HINT)
    workdir = site.target.workdir if with_users_files else trial["home"]
    target = site.target._replace(generation=trial["generation"], home=trial["home"], agent=trial["agent"])
    return verify(target._replace(workdir=workdir), project, lock, custom=custom)


def switch(site: Site, project: Project, generation: str) -> State:
    seen = site.ask("switch", to=generation, workspace=str(project.workspace.root))
    if other := seen["taken_from"]:
        seen["report"]["notes"].append(f"This replaces what {other} had set up: an agent folder has one install.")
    return State(site, project, seen, stale=False)


def settings(workspace: Workspace, ask: trust.Ask, reset: list[str]) -> dict[str, Any]:
    return up(workspace, ask, locked=False).site.ask("settings", reset=reset)


def uninstall(workspace: Workspace, *, dry_run: bool) -> dict[str, list[str]] | None:
    """None where there is no install. It reads no config, so a broken one is no obstacle."""
    with changing(workspace):
        site = Site(workspace)
        report: dict[str, list[str]] | None = site.ask("uninstall", leave_no_trace=True, dry_run=dry_run)["report"]
        if not dry_run and not (report and report["problems"]):
            site.uploads.clear()
    return report
