"""Works out a project's new lock. The caller writes it, usually after a build from it has passed."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.project import file_changes
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Npm
from pibox.project.file_changes import FileChange
from pibox.project.lock import pair, recent, tools, update
from pibox.project.lock.file import SERVICE, BasePin, Lock, OwnLock, Pin, Provided, ToolPin, lock_of
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import PinRequest, Resolver, locked_packages, outdated, repin
from pibox.project.trust import approved_config, own_changes
from pibox.project.trust.approvals import pin_grants
from pibox.project.trust.own_changes import Move

log = logging.getLogger(__name__)
BASE = "image.base"  # its name among the pins to move


@dataclass(frozen=True)
class Pinning:
    project: ApprovedProject
    pair: LockPair
    new: Lock
    resolve: Resolver
    locked: bool
    for_the_team: OwnLock  # the pins of pibox.toml that the user overrides
    changelogs: dict[str, str]  # of the sources that were fetched just now
    reused: Collection[str] = ()  # the pins that another project has lately resolved

    @property
    def old(self) -> Lock | None:
        return self.pair.lock

    @property
    def lacks_provided(self) -> bool:
        """Whether the lock has yet to learn which tools the packages provide."""
        has_moved = self.new.pins != self.pair.pins
        return bool(pair.selections(self.project)) and (has_moved or pair.is_incomplete(self.project, self.new))

    @property
    def will_write(self) -> bool:
        return bool(self._lock_changes) or (self.lacks_provided and not self.locked)

    def remembering(self, seen: list[dict[str, Any]]) -> "Pinning":
        """Adds what pi has loaded from each package, and warns of each tool that is gone."""
        memory = pair.after_probe(self.project, self.new.provided, seen)
        for name, each in memory.items():
            if each.lost:
                log.warning(
                    "%s no longer provides %s. If you expected that, run: %s",
                    name,
                    f"the tool{'s' if each.lost[1:] else ''} {', '.join(each.lost)}",
                    advise("lock", "--accept-lost-tools"),
                )
        return self._with_provided(memory)

    @property
    def moved(self) -> list[str]:
        """The names of the pins that have changed, although the old ones still fit the config."""
        if not self.old:
            return []
        old, new, unfit = named_pins(self.old), named_pins(self.new), outdated(self.project, self.old)
        unfit += [BASE] if "the base image" in unfit else []
        return [name for name in new if name in old and old[name] != new[name] and name not in unfit]

    def taking(self, names: Collection[str], source: Lock) -> "Pinning":
        """Takes these pins from another lock, with the tools that it remembers for them."""
        new = self.new
        pins = new.pins | {name: pin for name, pin in source.pins.items() if name in names}
        tool_pins = new.tools | {name: pin for name, pin in source.tools.items() if tools.PREFIX + name in names}
        memory = {name: each for name, each in new.provided.items() if name not in names}
        memory |= pair.still_valid(
            self.project, {name: each for name, each in source.provided.items() if name in names}
        )
        services = new.services | {name: pin for name, pin in source.services.items() if SERVICE + name in names}
        return replace(self, new=lock_of(pins, source.base if BASE in names else new.base, tool_pins, memory, services))

    def accepting_lost_tools(self) -> "Pinning":
        return self._with_provided(pair.accepted(self.new.provided))

    def _with_provided(self, memory: dict[str, Provided]) -> "Pinning":
        return replace(self, new=self.new.model_copy(update={"provided": memory}))

    def changes(self, *moves: Move) -> list[FileChange]:
        """Returns the changes to the locks and to the approvals. `moves` are approved with them."""
        if locks := self._lock_changes:
            old = pin_grants(self.pair.pins, self.pair.base, self.pair.tools, self.pair.services)
            new = pin_grants(self.new.pins, self.new.base, self.new.tools, self.new.services)
            moves = (*moves, own_changes.of_pins(self.project, old, new))
        return [*locks, *own_changes.approval_changes(self.project.workspace, *moves)]

    def save(self, edits: Sequence[FileChange] = (), *moves: Move) -> list[Path]:
        """Writes the locks, together with any edits of the config. Returns the lock files that changed."""
        if edits or self._lock_changes:
            with file_changes.files_mutex(self.project.workspace):
                file_changes.commit(self.project.workspace, [*edits, *self.changes(*moves)])
            self.pair.note_saved(self.new, self._lock_changes)
            recent.remember(self.project, self._resolved, self.reused)
        return [Path(change.path) for change in self._lock_changes]

    @property
    def _resolved(self) -> dict[str, Pin]:
        """Leaves out a pin that may have come from the old lock after all."""
        return {
            name: pin for name, pin in self.new.pins.items() if name in self.changelogs and name not in self.pair.pins
        }

    @cached_property
    def _lock_changes(self) -> list[FileChange]:
        return self.pair.changes(self.new, self.for_the_team, locked=self.locked)

    def held_back(self, names: list[str]) -> dict[str, str]:
        """Returns the latest version of each package that pibox.toml keeps at an older one."""
        origins = {name: package.origin for name, package in locked_packages(self.project).items() if name in names}
        requests = {
            name: PinRequest(f"{origin.name}@latest", None, None, {}, peek=True)
            for name, origin in origins.items()
            if isinstance(origin, Npm) and origin.range != "latest"
        }
        answers = self.resolve(update.with_age(self.project, requests, update.cutoff(self.project))) if requests else {}
        latest = {name: answer["version"] for name, answer in answers.items() if "version" in answer}
        return {name: version for name, version in latest.items() if version != self.new.pins[name].version}


def named_pins(lock: Lock) -> dict[str, Pin | ToolPin | BasePin]:
    services = {SERVICE + name: pin for name, pin in lock.services.items()}
    return {**tools.all_pins(lock.pins, lock.tools), **services, **({BASE: lock.base} if lock.base else {})}


def pins_named(project: ApprovedProject, only: list[str]) -> list[str]:
    """Returns the names in `only` after checking them, or all names if it is empty.

    A service moves only by its name, because a newer database may convert its data for good.
    """
    names = [BASE, *locked_packages(project), *(tools.PREFIX + name for name in project.config.tools)]
    only = [tools.PREFIX + name if name not in names and name in project.config.tools else name for name in only]
    known = [*names, *(SERVICE + name for name, each in project.config.services.items() if each.image)]
    if unknown := [name for name in only if name not in known]:
        raise BadInput("usage", f"There is no package or tool {unknown[0]}.", f"Choose from: {', '.join(known)}")
    return only or names


def require_current(project: ApprovedProject, platform: str | None = None) -> None:
    """Fails if pibox.lock is out of date. The user's private lock is not checked."""
    pair = LockPair(project)
    in_use = lock_of({"pi": pair.shared.pi, **pair.pins}, pair.base, pair.tools, {}, {}) if pair.shared else None
    own = [*pair.own_names, *(tools.PREFIX + name for name in pair.own_tools)]
    teams = [*pair.team_names, *pair.team_tools]
    if names := [name for name in outdated(project, in_use, platform) if name not in own] if in_use else teams:
        found = f"is out of date for {', '.join(names)}" if pair.shared else "does not exist"
        found += f" on {platform}" if in_use and not outdated(project, in_use) else ""
        message = f"{project.workspace.lock_file} {found}, and --locked forbids writing it."
        raise StepFailed("lock-outdated", message, f"Run: {advise('lock')}")


class LockOptions(NamedTuple):
    """What a command may do to the lock."""

    locked: bool = False
    moving: Collection[str] = ()  # pins to update even though they still fit the config
    whole: bool = False  # also pin the packages of pibox.toml that the user overrides
    dry_run: bool = False  # pull no newer base image
    platform: str | None = None  # conda's name for the one on which the tools will run


def pin_with(
    resolve: Resolver,
    project: ApprovedProject,
    pair: LockPair,
    base: BasePin | None,
    options: LockOptions,
    services: dict[str, BasePin] | None = None,
) -> Pinning:
    """`services` has newer pins of their images than the lock, for a caller that has an engine."""
    shared = pair.shared.pins if pair.shared else {}
    seeds = {name: pin for name, pin in pair.seeds().items() if name not in options.moving}
    is_new = not (pair.shared or pair.own.pins or options.whole or options.moving)
    reused = {name: pin for name, pin in recent.pins_for(project).items() if name not in seeds} if is_new else {}
    if reused:
        log.info("Taking the versions of %s that another of your projects has lately locked", ", ".join(reused))
    changelogs: dict[str, str] = {}

    def keeping_changelogs(requests: dict[str, PinRequest]) -> dict[str, Any]:
        answers = resolve(requests)
        changelogs.update({name: answer.get("changelog", "") for name, answer in answers.items()})
        return answers

    tool_pins = tools.repin(project.config.tools, pair.tools, options.platform, options.moving)
    pins = repin(project, locked_packages(project), reused | seeds | pair.pins, keeping_changelogs, options.moving)
    new = lock_of(pins, base, tool_pins, pair.provided, pair.services | (services or {}))
    overridden = {name: wanted for name, wanted in pair.team_tools.items() if name in pair.own_tools and options.whole}
    team_tools = (
        {} if options.locked else tools.repin(overridden, pair.shared.tools if pair.shared else {}, options.platform)
    )
    # A lock always has a pi.
    others = [name for name in pair.overridden if options.whole or (name == "pi" and not shared)]
    if options.locked or not others:
        return Pinning(project, pair, new, resolve, options.locked, OwnLock(tools=team_tools), changelogs, reused)
    team = approved_config.for_the_team(project)
    for name in (name for name in others if name != "pi" and name not in team.config.packages):
        log.warning("%s is not pinned for your team, because its source in pibox.toml has never been approved.", name)
    for_the_team = OwnLock(pins=repin(team, others, shared, resolve), tools=team_tools)
    return Pinning(project, pair, new, resolve, options.locked, for_the_team, changelogs, reused)


def starting_pair(project: ApprovedProject, options: LockOptions) -> LockPair:
    if options.locked:
        require_current(project, options.platform)
    return LockPair(project)
