"""A project has two locks: pibox.lock pins what pibox.toml asks for, and a private one pins the rest.

Each also remembers the tools that a package has given pi, so that none can go missing unnoticed.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pibox.core.errors import BadInput
from pibox.core.mutex import flock
from pibox.core.paths import state_folder
from pibox.project.config.project import Project
from pibox.project.config.schema import Package, Service
from pibox.project.file_changes import FileChange
from pibox.project.lock.file import (
    BasePin,
    Lock,
    OwnLock,
    Pin,
    Provided,
    ToolPin,
    encoded,
    lock_of,
    parse,
    read_bytes,
    read_own_lock,
    write_lock,
)
from pibox.project.lock.update import locked_packages

T = TypeVar("T")


def selections(project: Project) -> dict[str, str]:
    """Returns a digest of the keys that choose what loads, for each package whose tools are remembered."""
    packages = project.config.packages.items()
    return {name: _selection(package) for name, package in packages if package.register_ and not package.dev}


def _selection(package: Package) -> str:
    chosen = package.model_dump(include={"path", "extensions", "link"}, exclude_defaults=True)
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:12] if chosen else ""


def still_valid(project: Project, memory: dict[str, Provided]) -> dict[str, Provided]:
    """Forgets a package whose filters have changed, because the user then means to load something else."""
    now = selections(project)
    return {name: each for name, each in memory.items() if now.get(name) == each.selection}


def is_incomplete(project: Project, lock: Lock) -> bool:
    return bool(set(selections(project)) - set(lock.provided))


def after_probe(project: Project, memory: dict[str, Provided], seen: Iterable[dict[str, Any]]) -> dict[str, Provided]:
    """Returns the memory after pi has reported its packages. A tool stays `lost` until it is back or accepted."""
    found, wanted = dict(memory), selections(project)
    for name, tools in ((each["name"], set(each["tools"])) for each in seen if each["name"] in wanted):
        before = {*memory[name].tools, *memory[name].lost} if name in memory else set()
        found[name] = Provided(tools=sorted(tools), lost=sorted(before - tools), selection=wanted[name])
    return dict(sorted(found.items()))


def accepted(memory: dict[str, Provided]) -> dict[str, Provided]:
    return {name: each.model_copy(update={"lost": []}) for name, each in memory.items()}


def current_lock(project: Project) -> Lock | None:
    return LockPair(project).lock


def _key(source: str, path: str | None) -> str:
    return f"{source} {path}" if path else source


class LockPair:
    def __init__(self, project: Project) -> None:
        workspace, self.project = project.workspace, project
        files = (workspace.lock_file, workspace.own_lock_file)
        self._read = {file: project.once(("lock", file), partial(read_bytes, file)) for file in files}
        self.shared = parse(self._read[workspace.lock_file], workspace.lock_file, Lock)
        self.own = parse(self._read[workspace.own_lock_file], workspace.own_lock_file, OwnLock) or OwnLock()
        self.has_shared = bool(workspace.config_file or self.shared)  # a folder with no pibox.toml is left untouched
        mine, teams = (
            {name: (package.source, package.path) for name, package in locked_packages(each).items()}
            for each in (project, project.team)
        )
        teams = teams if self.has_shared else {}
        self.own_names = [name for name in mine if mine[name] != teams.get(name)]
        self.overridden = [name for name in teams if teams[name] != mine.get(name)]
        self.is_own_base = project.base != project.team.config.image.base or not self.has_shared
        self.team_names = list(teams)
        self.team_tools = project.team.config.tools if self.has_shared else {}
        self.own_tools = [name for name, wanted in project.config.tools.items() if wanted != self.team_tools.get(name)]
        self._images, self._team_images = _images(project), _images(project.team) if self.has_shared else {}
        self._own_services = [name for name, image in self._images.items() if image != self._team_images.get(name)]
        chosen, teams_chosen = selections(project), selections(project.team)
        self._own_provided = {*self.own_names, *(name for name in chosen if chosen[name] != teams_chosen.get(name))}
        self._last_used = state_folder() / "last-used.lock"

    @property
    def pins(self) -> dict[str, Pin]:
        shared = self.shared.pins if self.shared else {}
        teams = {name: pin for name, pin in shared.items() if name not in (*self.own_names, *self.overridden)}
        return teams | {name: pin for name, pin in self.own.pins.items() if name in self.own_names}

    @property
    def tools(self) -> dict[str, ToolPin]:
        return _chosen(self.shared.tools if self.shared else {}, self.own.tools, self.own_tools)

    @property
    def services(self) -> dict[str, BasePin]:
        both = _chosen(self.shared.services if self.shared else {}, self.own.services, self._own_services)
        return _fitting(both, self._images)

    @property
    def provided(self) -> dict[str, Provided]:
        both = _chosen(self.shared.provided if self.shared else {}, self.own.provided, self._own_provided)
        return still_valid(self.project, both)

    @property
    def base(self) -> BasePin | None:
        if self.is_own_base:
            return self.own.base if self.own.base and self.own.base.image == self.project.base else None
        return self.shared.base if self.shared else None

    @property
    def lock(self) -> Lock | None:
        return lock_of(self.pins, self.base, self.tools, self.provided, self.services) if "pi" in self.pins else None

    def seeds(self) -> dict[str, Pin]:
        """Returns the pins that the user last used for these sources, so that a new project can reuse that image.

        A project that gets its first pibox.toml keeps the versions that it had without one.
        """
        packages, used = locked_packages(self.project), read_own_lock(self._last_used).pins if self.own_names else {}
        found = {name: used.get(_key(packages[name].source, packages[name].path)) for name in self.own_names}
        return {name: pin for name, pin in found.items() if pin} | ({} if self.shared else self.own.pins)

    def changes(self, new: Lock, for_the_team: OwnLock, *, locked: bool) -> list[FileChange]:
        """Returns the changes to both lock files. `for_the_team` pins what the user overrides."""
        workspace, changed = self.project.workspace, dict[Path, Lock | OwnLock]()
        if self.has_shared and not locked:
            before = self.shared.pins if self.shared else {}
            pins = {name: pin for name, pin in new.pins.items() if name not in self.own_names}
            pins |= {name: before[name] for name in self.overridden if name in before} | for_the_team.pins
            base = self.shared.base if self.shared and self.is_own_base else None if self.is_own_base else new.base
            base = base if base and base.image == self.project.team.config.image.base else None
            services = _fitting(self.shared.services if self.shared else {}, self._team_images)
            services |= _fitting(new.services, self._team_images)
            shared = lock_of(pins, base, self._team_tools(new) | for_the_team.tools, self._team_provided(new), services)
            if shared != self.shared:
                changed[workspace.lock_file] = shared
        if (own := self._own_part(new)) != self.own:
            changed[workspace.own_lock_file] = own
        return [FileChange.of(file, self._read[file], encoded(lock)) for file, lock in changed.items()]

    def note_saved(self, new: Lock, changes: list[FileChange]) -> None:
        """Lets the rest of this command, and the user's next new project, use what was written."""
        for change in changes:
            self.project.readings["lock", Path(change.path)] = change.content
        if (own := self._own_part(new)) != self.own:
            with flock(self._last_used.with_suffix(".turn")):
                used = {_key(pin.source, pin.path): pin for pin in own.pins.values()}
                write_lock(self._last_used, OwnLock(pins=read_own_lock(self._last_used).pins | used))

    def _team_tools(self, new: Lock) -> dict[str, ToolPin]:
        tools = _chosen(new.tools, self.shared.tools if self.shared else {}, self.own_tools)
        return {name: pin for name, pin in tools.items() if name in self.team_tools}

    def _team_provided(self, new: Lock) -> dict[str, Provided]:
        not_seen_here = {*self._own_provided, *(set(selections(self.project.team)) - set(selections(self.project)))}
        return _chosen(new.provided, self.shared.provided if self.shared else {}, not_seen_here)

    def _own_part(self, new: Lock) -> OwnLock:
        return OwnLock(
            base=new.base if self.is_own_base else None,
            pins={name: new.pins[name] for name in self.own_names},
            tools={name: new.tools[name] for name in self.own_tools},
            provided=_chosen({}, new.provided, self._own_provided),
            services=_chosen({}, new.services, self._own_services),
        )


def _images(project: Project) -> dict[str, str]:
    return {name: each.image for name, each in project.config.services.items() if each.image}


def _fitting(pins: dict[str, BasePin], images: dict[str, str]) -> dict[str, BasePin]:
    return {name: pin for name, pin in pins.items() if pin.image == images.get(name)}


def pinned_services(project: Project, lock: Lock | None = None) -> dict[str, Service]:
    """Returns the config's services, each image with its digest from this lock, or else from the project's."""
    pins: dict[str, BasePin] = {}
    if lock:
        pins = _fitting(lock.services, _images(project))
    elif _images(project):
        with suppress(BadInput):  # a backup works with a broken lock too
            pins = LockPair(project).services
    images = {name: {"image": f"{pin.image.partition('@')[0]}@{pin.digest}"} for name, pin in pins.items()}
    return {name: each.model_copy(update=images.get(name)) for name, each in project.config.services.items()}


def _chosen(usual: dict[str, T], other: dict[str, T], names: Collection[str]) -> dict[str, T]:
    """Takes these names from `other`, and all the rest from `usual`."""
    rest = {name: each for name, each in usual.items() if name not in names}
    return rest | {name: each for name, each in other.items() if name in names}
