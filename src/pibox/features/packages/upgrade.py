"""The steps of `upgrade` and `upgrade --undo`."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pibox.command.building import before_switching, with_provided
from pibox.command.mutex import machine_box_mutex, pins_mutex
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.features.packages.trials import CAUSED_BY_A_PIN, Candidate, Failure, Search, Trials, failure_of
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Folder
from pibox.project.file_changes import FileChange, require_unchanged
from pibox.project.lock.file import FORMAT, LastUpgrade, Lock, OwnLock, Pin, encoded, lock_of, parse, read_bytes
from pibox.project.lock.pair import LockPair, current_lock
from pibox.project.lock.update import carried_over, locked_packages, outdated
from pibox.project.pinning import LockOptions, Pinning, named_pins, pins_named
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.targets.protocol import Build, MachineTarget, Status
from pibox.verify.runner import VerifyReport

log = logging.getLogger(__name__)

Failed = dict[str, dict[str, str | None]]  # the `version` of each pin that is held back, and the `reason`
Elsewhere = dict[str, dict[str, Pin]]  # pins, by the private lock that has them


class Options(NamedTuple):
    only: Sequence[str] = ()
    check: bool = False
    keep_going: bool = False
    personal: bool = False


@dataclass(frozen=True)
class Upgrade:
    pinning: Pinning
    held_back: dict[str, str] = field(default_factory=dict)  # the latest version of each that the config rules out
    failed: Failed = field(default_factory=dict)
    other_projects: int = 0  # whose personal pins move too
    left_alone: Sequence[str] = ()  # the pins that an undo could not take back
    build: Build | None = None  # None if nothing was switched to
    status: Status | None = None
    before: VerifyReport | None = None  # of a turn with the old versions
    after: VerifyReport | None = None


def upgrade(workspace: Workspace, ask: Ask, options: Options) -> Upgrade:
    with machine_box_mutex(workspace) as (target, _), pins_mutex(workspace), ExitStack() as held:
        project = approved_project(workspace, ask)
        target.prepare(project)
        moving = _personal(project, options.only) if options.personal else pins_named(project, list(options.only))
        with before_switching():
            done = _resolved(target, project, moving, options)
            old, is_current = target.current(project)
            trials = Trials(target, done.pinning, old, held)
            if options.keep_going and not options.check:
                done = _keeping_what_works(done, trials)
            pinning = done.pinning
            shared = {name: pinning.new.pins[name] for name in moving if options.personal and name not in done.failed}
            elsewhere = behind(workspace, shared)
            done = replace(done, other_projects=len(elsewhere))
            if options.check:
                return done
            spreading = replacing(workspace, elsewhere, with_pins(elsewhere, shared))
            if pinning.new == pinning.old and (is_current or (done.failed and not elsewhere)):
                pinning.save([*spreading, *recording(pinning, elsewhere)])
                return done
            done = replace(done, after=_checked(trials, pinning, options), before=trials.before)
            candidate = trials.built(pinning)
            pinning = with_provided(target, pinning, candidate.build)
        return _switch(target, replace(done, pinning=pinning), candidate, [*spreading, *recording(pinning, elsewhere)])


def undo(workspace: Workspace, ask: Ask) -> Upgrade:
    """The old pins have worked before, so their build is not tried on a copy again."""
    with machine_box_mutex(workspace) as (target, _), pins_mutex(workspace), ExitStack() as held:
        project = approved_project(workspace, ask)
        if not (last := last_upgrade(workspace)):
            hint = "If pibox.lock came from someone else, restore the earlier one with git."
            raise StepFailed("nothing-to-undo", "This project has no upgrade to undo on this machine.", hint)
        target.prepare(project)
        last = last.model_copy(update={"before": _as_configured(project, last.before)})
        with before_switching():
            pinning = target.resolve(project, LockOptions())
            before, after, now = map(named_pins, (last.before, last.after, pinning.new))
            differing = [
                name for name in now if name in before and before[name] != after.get(name) and before[name] != now[name]
            ]
            unfit = outdated(project, last.before)
            names = [name for name in differing if now[name] == after.get(name) and name not in unfit]
            pinning = pinning.taking(names, last.before)
            returning = replacing(workspace, with_pins(last.elsewhere, last.after.pins), last.elsewhere)
            done = Upgrade(
                pinning, other_projects=len(returning), left_alone=[name for name in differing if name not in names]
            )
            if pinning.new == pinning.old and target.current(project)[1]:
                pinning.save(returning)
                return done
            candidate = Trials(target, pinning, None, held).built(pinning)
        return _switch(target, done, candidate, returning)


def _as_configured(project: ApprovedProject, lock: Lock) -> Lock:
    """The user may have taken a version out of a source just before the upgrade."""
    return lock_of(carried_over(project, lock.pins), lock.base, lock.tools, lock.provided, lock.services)


def _personal(project: ApprovedProject, only: Sequence[str]) -> list[str]:
    names = personal_names(project)
    if unknown := [name for name in only if name not in names]:
        raise BadInput(
            "usage",
            f"{unknown[0]} is not pinned for your personal config here.",
            f"Choose from: {', '.join(names) or 'none'}",
        )
    if not names:
        hint = "A package that pibox.toml lists too is upgraded without --personal."
        raise BadInput("usage", "This project has no package from your personal config to upgrade.", hint)
    return list(only) or names


def _resolved(target: MachineTarget, project: ApprovedProject, moving: list[str], options: Options) -> Upgrade:
    """With --keep-going, a package whose new version cannot be locked keeps its pin."""
    failed: Failed = {}
    while True:
        names = [name for name in moving if name not in failed]
        try:
            pinning = target.resolve(project, LockOptions(moving=names, dry_run=options.check))
            return Upgrade(pinning, pinning.held_back(names), failed)
        except StepFailed as error:
            name = str(error.fields.get("package"))
            if (
                name not in names
                or name in outdated(project, current_lock(project))
                or error.code == "registry-unreachable"
            ):
                raise
            if not options.keep_going:
                raise _suggesting_keep_going(error) from None
            failed[name] = {"version": None, "reason": error.detail}


def _checked(trials: Trials, pinning: Pinning, options: Options) -> VerifyReport:
    try:
        return trials.check(pinning)
    except StepFailed as error:
        if error.code in CAUSED_BY_A_PIN and pinning.moved and not options.keep_going:
            _suggesting_keep_going(error)
        raise


def _suggesting_keep_going(error: StepFailed) -> StepFailed:
    error.hint = (
        f"{error.hint} To hold back what fails and upgrade the rest, run: {advise('upgrade', '--keep-going')}".strip()
    )
    return error


def _keeping_what_works(done: Upgrade, trials: Trials) -> Upgrade:
    newest, old = done.pinning, done.pinning.old
    if not (old and (moved := newest.moved)):
        return done

    def moving_only(names: frozenset[str]) -> Pinning:
        return newest.taking([name for name in moved if name not in names], old)

    def attempt(names: frozenset[str]) -> Failure | None:
        log.info("Trying the new %s", ", ".join(name for name in moved if name in names))
        try:
            trials.check(moving_only(names))
            return None
        except StepFailed as error:
            if error.code not in CAUSED_BY_A_PIN:
                raise
            failure = failure_of(error, list(newest.new.pins))
        if not (set(failure.blamed) - {"pi"} | failure.mentioned) & names:
            _require_sound_start(trials, moving_only(frozenset()))
        return failure

    search = Search(moved, attempt).run()
    pins = named_pins(newest.new)
    failed: Failed = {name: {"version": pins[name].label, "reason": reason} for name, reason in search.failed.items()}
    return replace(done, pinning=moving_only(search.accepted), failed={**done.failed, **failed})


def _require_sound_start(trials: Trials, unmoved: Pinning) -> None:
    """If the checks fail without any new version, no package is to blame."""
    try:
        trials.check(unmoved)
    except StepFailed as error:
        if error.code in CAUSED_BY_A_PIN:
            error.message = f"The checks fail even without the new versions.\n  {error.detail}"
            error.hint = "Fix that first."
        raise


def _switch(target: MachineTarget, done: Upgrade, candidate: Candidate, more: list[FileChange]) -> Upgrade:
    """`more` is written together with the lock."""
    pinning, pending = done.pinning, candidate.pending
    with before_switching():
        require_unchanged(changes := [*more, *pinning.changes()])
    pending.record(changes=changes, is_switching=True)
    instance = target.switch(candidate.build, pinning.project)
    pending.record(is_switched=True)
    pinning.save(more)
    return replace(done, build=candidate.build, status=instance.converged() if instance else None)


def _file_of(workspace: Workspace) -> Path:
    return workspace.state / "last-upgrade.json"


def last_upgrade(workspace: Workspace) -> LastUpgrade | None:
    return parse(read_bytes(_file_of(workspace)), _file_of(workspace), LastUpgrade)


def recording(pinning: Pinning, elsewhere: Elsewhere) -> list[FileChange]:
    """An upgrade that moves no pin, as on a second host, leaves the record as it is."""
    if not pinning.old or (named_pins(pinning.old) == named_pins(pinning.new) and not elsewhere):
        return []
    record, file = (
        LastUpgrade(before=pinning.old, after=pinning.new, elsewhere=elsewhere),
        _file_of(pinning.project.workspace),
    )
    content = json.dumps({"format": FORMAT, **record.model_dump(exclude_defaults=True)}).encode()
    return [FileChange.of(file, read_bytes(file), content, 0o600)]


def personal_names(project: ApprovedProject) -> list[str]:
    """Returns the pins that the personal config asks for, and that pibox.toml does not pin for the team.

    A folder is left out, as each project follows its files anyway.
    """
    personal, packages = project.content_of("personal"), locked_packages(project)
    asked = [*(["pi"] if "version" in personal.get("pi", {}) else []), *personal.get("packages", {})]
    own = LockPair(project).own_names
    return [name for name in asked if name in own and not isinstance(packages[name].origin, Folder)]


def _private_locks(workspace: Workspace) -> dict[Path, tuple[bytes | None, OwnLock]]:
    files = sorted(set(workspace.state.parent.glob(f"*/{workspace.own_lock_file.name}")) - {workspace.own_lock_file})
    texts = {file: read_bytes(file) for file in files}
    return {file: (text, parse(text, file, OwnLock) or OwnLock()) for file, text in texts.items()}


def behind(workspace: Workspace, pins: Mapping[str, Pin]) -> Elsewhere:
    """Returns the other projects' pins that have the name and the source of one of these, but are not the same."""

    def is_behind(name: str, pin: Pin) -> bool:
        return name in pins and pin != pins[name] and (pin.source, pin.path) == (pins[name].source, pins[name].path)

    found = {
        str(file): {name: pin for name, pin in lock.pins.items() if is_behind(name, pin)}
        for file, (_, lock) in _private_locks(workspace).items()
    }
    return {file: each for file, each in found.items() if each}


def replacing(workspace: Workspace, old: Elsewhere, new: Elsewhere) -> list[FileChange]:
    """Replaces each `old` pin that is still there."""
    changes = []
    for file, (text, lock) in _private_locks(workspace).items():
        names = [name for name, pin in old.get(str(file), {}).items() if lock.pins.get(name) == pin]
        if names:
            pins = lock.pins | {name: new[str(file)][name] for name in names}
            changes.append(FileChange.of(file, text, encoded(lock.model_copy(update={"pins": pins}))))
    return changes


def with_pins(places: Elsewhere, pins: Mapping[str, Pin]) -> Elsewhere:
    return {file: {name: pins[name] for name in names} for file, names in places.items()}
