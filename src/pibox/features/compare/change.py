"""Builds the two set-ups. Neither is written to the config or the lock."""

import tomllib
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomlkit

from pibox.command.building import with_provided
from pibox.command.mutex import box_mutex
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.features.packages.editing import trying_packages, with_package, without_package
from pibox.features.packages.package_spec import parse_package_spec
from pibox.features.runs.runs import Runs, SetUp
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.editing import Edit
from pibox.project.config.project import Project
from pibox.project.lock.file import Lock, Pin
from pibox.project.pinning import LockOptions, Pinning, pins_named
from pibox.targets.protocol import Build, Target
from pibox.verify.probe import TurnPlan
from pibox.verify.runner import run_turn
from pibox_entry.key_paths import KeyPath, leaves, with_value

# Every run gets the access that is approved, so any other key would be the same on both sides.
SETTABLE = (("pi",), ("packages",), ("settings",), ("files",), ("tools",), ("box", "env"))


class Change(NamedTuple):
    without: Sequence[str]
    with_: Sequence[str]
    values: list[tuple[KeyPath, Any]]
    upgrade: bool

    @property
    def reset(self) -> list[str]:
        """These are only defaults, which the user's own settings.json would override."""
        return [".".join(path[1:]) for path, _ in self.values if path[0] in ("settings", "files")]


class SetUps(NamedTuple):
    before: SetUp
    after: SetUp
    tools: dict[str, set[str]]  # that the packages which differ have, "before" and "after"


def parse_value(text: str) -> list[tuple[KeyPath, Any]]:
    """A value that is not TOML is text, since the shell has taken its quotes."""
    key, has_value, value = text.partition("=")
    for written in (value, tomlkit.string(value).as_string()) if has_value else ():
        try:
            found = list(leaves(tomllib.loads(f"{key} = {written}")))
        except tomllib.TOMLDecodeError:
            continue
        if all(any(path[: len(each)] == each for each in SETTABLE) for path, _ in found):
            return found
        raise BadInput("usage", f"--set can change only keys in {', '.join('.'.join(each) for each in SETTABLE)}.")
    raise BadInput("usage", f"--set {text} is not KEY=VALUE.", "For example: --set settings.defaultThinkingLevel=low")


def set_ups(runs: Runs, ask: trust.Ask, change: Change) -> SetUps:
    workspace = runs.workspace
    with box_mutex(workspace) as (target, _):
        project = trust.approved_project(workspace, ask)
        changed = trust.with_own_edit(project, _changed(project, change))
        target.prepare(project)
        old = target.resolve(project.building, LockOptions())
        before, old_tools = _built(target, old)
        with trying_packages("Nothing was run.", "Check the change."):
            new = _resolved(target, changed.building, old, change.upgrade)
            after, new_tools = _built(target, new)
    if (before.tag, project.config.box.env) == (after.tag, changed.config.box.env) and not change.reset:
        raise BadInput("usage", "The changed set-up is the same as the present one, so there is nothing to compare.")
    differing = [
        name
        for name in old_tools | new_tools
        if old.new.packages.get(name) != new.new.packages.get(name)
        or project.config.packages.get(name) != changed.config.packages.get(name)
    ]
    sides = {"before": old_tools, "after": new_tools}
    tools = {side: {tool for name in differing for tool in known.get(name, ())} for side, known in sides.items()}
    if gone := {tool for name in change.without for tool in old_tools.get(name, ())}:
        _require_gone(gone, runs, SetUp(new.project, after), new.new)
    return SetUps(SetUp(old.project, before), SetUp(new.project, after), tools)


def _changed(project: ApprovedProject, change: Change) -> Project:
    changed: Project = project
    for name in change.without:
        changed = without_package(changed, name)
    for source in change.with_:
        edit = Edit(changed, "local")
        spec = parse_package_spec(source, project.workspace, "local", None, {})
        if (name := spec.source[0] if spec.source else "") in changed.config.packages:
            hint = f"Use --without {name}, or for another version --set packages.{name}.source=SOURCE."
            raise BadInput("usage", f"Your set-up already has {name}.", hint)
        changed = edit.applied(changed, with_package(changed, edit, spec))
    content = changed.content_of("local")
    for path, value in change.values:
        content = with_value(content, path, value)
    return Edit(changed, "local").applied(changed, tomlkit.dumps(content)) if change.values else changed


def _resolved(target: Target, changed: ApprovedProject, old: Pinning, upgrade: bool) -> Pinning:
    """If the lock is out of date, both sides still get the same version of all that has not changed."""
    if upgrade:
        return target.resolve(changed, LockOptions(moving=pins_named(changed, []), dry_run=True))
    new = target.resolve(changed, LockOptions())
    same = [name for name, pin in old.new.pins.items() if name in new.new.pins and _asks_for(pin, new.new.pins[name])]
    return new.taking(same, old.new)


def _asks_for(pin: Pin, other: Pin) -> bool:
    return (pin.source, pin.path) == (other.source, other.path)


def _built(target: Target, pinning: Pinning) -> tuple[Build, dict[str, list[str]]]:
    """Returns the build, in which pi has loaded each package, and the tools of those."""
    build = target.build(pinning)
    provided = with_provided(target, pinning, build).new.provided
    return build, {name: each.tools for name, each in provided.items()}


def _require_gone(tools: set[str], runs: Runs, set_up: SetUp, lock: Lock) -> None:
    """A copy that the user has installed with pi itself comes back on when pibox's own is left out."""
    with runs.rehearsal(set_up) as subject:
        report = run_turn(subject, set_up.project, lock, TurnPlan())
    if left := sorted(tools.intersection(report.tools or ())):
        message = f"Without that package, pi still has the tool {left[0]}, from another copy in your box."
        raise BadInput("usage", message, f"`{advise('verify')}` lists that copy. Remove it first.")
