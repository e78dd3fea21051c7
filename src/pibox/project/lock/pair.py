"""A project has two locks: pibox.lock pins what pibox.toml asks for, and a private one pins everything else."""

from pathlib import Path

from pibox.core.files import flock
from pibox.core.paths import state_folder
from pibox.project.config.project import Project
from pibox.project.lock.file import BasePin, Lock, OwnLock, Pin, lock_of, read_lock, read_own_lock, write_lock
from pibox.project.lock.update import locked_packages, outdated


def current_lock(project: Project) -> Lock | None:
    return LockPair(project).lock


def _key(source: str, path: str | None) -> str:
    return f"{source} {path}" if path else source


class LockPair:
    def __init__(self, project: Project) -> None:
        workspace, self.project = project.workspace, project
        self.shared, self.own = read_lock(workspace.lock_file), read_own_lock(workspace.own_lock_file)
        # Someone who works from their personal file alone gets no pibox.lock in each folder that they visit.
        self.has_shared = bool(workspace.config_file or self.shared or not project.layers)
        mine, teams = (
            {name: (package.source, package.path) for name, package in locked_packages(each).items()}
            for each in (project, project.team)
        )
        teams = teams if self.has_shared else {}
        self.own_names = [name for name in mine if mine[name] != teams.get(name)]
        self.overridden = [name for name in teams if teams[name] != mine.get(name)]
        self.is_own_base = project.base != project.team.config.image.base or not self.has_shared
        self._team_names = list(teams)
        self._last_used = state_folder() / "last-used.lock"

    @property
    def pins(self) -> dict[str, Pin]:
        shared = self.shared.pins if self.shared else {}
        teams = {name: pin for name, pin in shared.items() if name not in (*self.own_names, *self.overridden)}
        return teams | {name: pin for name, pin in self.own.pins.items() if name in self.own_names}

    @property
    def base(self) -> BasePin | None:
        if self.is_own_base:
            return self.own.base if self.own.base and self.own.base.image == self.project.base else None
        return self.shared.base if self.shared else None

    @property
    def lock(self) -> Lock | None:
        return lock_of(self.pins, self.base) if "pi" in self.pins else None

    def lacking_for_the_team(self) -> list[str]:
        """Returns the names that are out of date in pibox.lock, except those that the user overrides."""
        if not self.shared:
            return self._team_names
        in_use = lock_of({"pi": self.shared.pi, **self.pins}, self.base)
        return [name for name in outdated(self.project, in_use) if name not in self.own_names]

    def seeds(self) -> dict[str, Pin]:
        """Returns the pins that the user last used for these sources, so that a new project can reuse that image."""
        packages, used = locked_packages(self.project), read_own_lock(self._last_used).pins if self.own_names else {}
        found = {name: used.get(_key(packages[name].source, packages[name].path)) for name in self.own_names}
        return {name: pin for name, pin in found.items() if pin}

    def save(self, new: Lock, for_the_team: dict[str, Pin], *, locked: bool) -> list[Path]:
        """Writes both locks, and returns those that changed. `for_the_team` pins what the user overrides."""
        workspace, written = self.project.workspace, []
        if self.has_shared and not locked:
            before = self.shared.pins if self.shared else {}
            pins = {name: pin for name, pin in new.pins.items() if name not in self.own_names}
            pins |= {name: before[name] for name in self.overridden if name in before} | for_the_team
            base = self.shared.base if self.shared and self.is_own_base else None if self.is_own_base else new.base
            shared = lock_of(pins, base if base and base.image == self.project.team.config.image.base else None)
            if shared != self.shared:
                write_lock(workspace.lock_file, shared)
                written.append(workspace.lock_file)
        own = OwnLock(
            base=new.base if self.is_own_base else None, pins={name: new.pins[name] for name in self.own_names}
        )
        if own != self.own:
            write_lock(workspace.own_lock_file, own)
            written.append(workspace.own_lock_file)
            with flock(self._last_used.with_suffix(".turn")):
                used = {_key(pin.source, pin.path): pin for pin in own.pins.values()}
                write_lock(self._last_used, OwnLock(pins=read_own_lock(self._last_used).pins | used))
        return written
