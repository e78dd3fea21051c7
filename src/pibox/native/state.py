"""A native install as it stands, beside what the config and the lock want. Nothing here changes it."""

from dataclasses import dataclass, field
from typing import Any

from pibox import trust
from pibox.config.project import Project, load_project
from pibox.errors import BadInput, Unreachable
from pibox.lock.file import Lock
from pibox.lock.pair import current_lock
from pibox.lock.update import outdated, wanted
from pibox.manifest import manifest
from pibox.native.programs import NAMES, require_obtainable
from pibox.native.site import Site
from pibox.native.wanted import Wanted
from pibox.pinning import require_current
from pibox.proof import Proof
from pibox.verify import FromOutside, verify
from pibox.workspace import Workspace

APPLIED = ("image.ca_certificates", "box.env", "box.pass_env")  # of the tables below
OF_A_CONTAINER = ("image", "box", "ssh")


@dataclass(frozen=True)
class State:
    site: Site
    project: Project
    seen: dict[str, Any]  # the install's own answer
    stale: bool
    steps: list[str] = field(default_factory=list)

    @property
    def is_installed(self) -> bool:
        return self.seen["generation"] is not None

    @property
    def report(self) -> dict[str, list[str]]:
        return self.seen["report"] or {"changes": [], "notes": [], "problems": []}

    @property
    def not_applied(self) -> list[str]:
        given = self.project.config.model_dump(include=set(OF_A_CONTAINER), exclude_defaults=True)
        return [key for table, keys in given.items() for name in keys if (key := f"{table}.{name}") not in APPLIED]


def _look(project: Project, lock: Lock | None) -> State:
    site = Site(project.workspace)
    goal = Wanted(site, project, lock).described if lock and not outdated(project, lock) else None
    seen = site.ask("look", leave_no_trace=True, wanted=goal, apply=False)
    return State(site, project, seen, stale=seen["generation"] is not None and not seen["is_current"])


def status(workspace: Workspace) -> State:
    project = load_project(workspace)
    return _look(project, current_lock(project))


def preview(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> State:
    project = trust.approved_project(workspace, ask, native=True)
    lock = current_lock(project)
    if locked:
        require_current(project)
    now = _look(project, lock)
    if now.seen["is_current"]:
        return now
    require_obtainable(now.site, now.seen["lacks_programs"])
    steps = [f"fetch {NAMES[name]}" for name in now.seen["lacks_programs"]]
    steps += [f"lock {', '.join(names)}"] if (names := outdated(project, lock)) else []
    lacking = names or now.seen["lacks_packages"] if now.is_installed else list(wanted(project))
    steps += [f"install {', '.join(lacking)}"] if lacking else []
    planned = manifest(project, lock, now.site.root)[0].to_json()
    report = now.site.ask("foresee", leave_no_trace=True, manifest=planned)
    return State(now.site, project, {**now.seen, "report": report}, now.stale, [*steps, "probe it, and switch to it"])


def verify_install(workspace: Workspace, ask: trust.Ask, *, connect: bool) -> Proof:
    if connect:
        raise BadInput("usage", "--connect tries a box's way back to its host, and a native install has none.")
    project = load_project(workspace)
    project.require_native()
    lock = current_lock(project)
    now = _look(project, lock)
    if not now.is_installed:
        raise Unreachable("not-installed", f"There is no native install in {now.site.root}.", "Run: pibox up")
    trust.require_approval(project, ask, native=True)  # its [[checks]] run with no container around them
    return verify(now.site.target, project, lock, FromOutside(outdated(project, lock), now.stale))
