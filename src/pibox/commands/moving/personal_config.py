"""Adds to the personal config. The file is written only once pi has loaded what it names."""

import tomllib
from collections.abc import Callable
from pathlib import Path

from pibox.commands.authoring import own_copies
from pibox.commands.authoring.adding import expectation, trying_packages
from pibox.commands.moving.additions import Additions
from pibox.commands.mutex import machine_box_mutex, pins_mutex
from pibox.core import effects
from pibox.project import file_changes, trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.edit import Edit, Edited
from pibox.project.config.editing import section, with_additions
from pibox.project.lock.pinning import LockOptions
from pibox.project.trust import following
from pibox.project.workspace import Workspace

UNCHANGED = "Your personal config is unchanged."
REMEDY = "Fix the package, or add --without NAME to leave it behind."
PINNED = "The config keeps the versions that you had. To move on, remove a version there, and run: pibox upgrade"


def write(
    workspace: Workspace, ask: trust.Ask, additions_to: Callable[[ApprovedProject], Additions], *, locked: bool
) -> tuple[Additions, Edited]:
    with machine_box_mutex(workspace) as (target, _), pins_mutex(workspace):
        before = trust.approved_project(workspace, ask)
        effects.untouched(file_changes.SUBJECT, UNCHANGED)
        edit, additions = Edit(before, "personal"), additions_to(before)
        text = with_additions(edit.text, additions.text)
        trial = trust.with_own_edit(before, edit.applied(before, text))
        keys = additions.keys.changes()
        with own_copies.saved(additions.copies) as copied, trying_packages(UNCHANGED, REMEDY):
            pinning = target.resolve(trial.building, LockOptions(locked))
            build = target.build(pinning)
            unknown = _without_expect(additions.names, trial)
            report = build.verify_report
            if unknown and not report:
                report = target.probe(build, trial, pinning.new, user_files=False, custom=False)
        expected = {each["name"]: expectation(each) for each in report.packages} if report else {}
        for name in (name for name in unknown if expected.get(name)):
            text = with_additions(text, section(("packages", name), expected[name]))
        after = trust.with_own_edit(before, edit.applied(before, text))
        edits, move = [*keys, *edit.changes(text)], following.of_edit(before, after)
        pinning = pinning.remembering(report.packages) if report else pinning
        pinning.save(edits, move)
        target.keep(build, after.building, pinning.new)
    tables = tomllib.loads(text).get("packages", {})
    changed = [name for name in additions.names if name in additions.packages or name in unknown]
    notes = [*additions.notes, *([PINNED] if additions.pins_versions else [])]
    files = [*(Path(change.path) for change in edits), *copied]
    return additions, Edited(files, {name: tables[name].get("expect", {}) for name in changed}, move.differences, notes)


def _without_expect(names: list[str], project: ApprovedProject) -> list[str]:
    """Returns those of the packages that the build has as the personal config describes them."""
    own = project.content_of("personal").get("packages", {})
    later = [layer.content.get("packages", {}) for layer in project.layers if layer.name != "personal"]
    changed = {name for each in later for name, table in each.items() if _overrides(table, own.get(name, {}))}
    return [name for name in names if "expect" not in own[name] and name not in changed]


def _overrides(later: dict[str, object], own: dict[str, object]) -> bool:
    return any(value != own.get(key) for key, value in later.items() if key != "expect")


def pass_variables(workspace: Workspace, ask: trust.Ask, names: list[str]) -> Edited:
    with pins_mutex(workspace):
        before = trust.approved_project(workspace, ask)
        edit = Edit(before, "personal")
        text = with_additions(edit.text, section(("box",), {"pass_env": names}))
        after = edit.applied(before, text)
        edits, move = edit.changes(text), following.of_edit(before, after)
        file_changes.commit(workspace, [*edits, *following.approval_changes(workspace, move)])
    notes = [
        f'This project has its own box.pass_env, which replaces yours. To get {name} here too, add "..." to it.'
        for name in names
        if name not in after.config.box.pass_env
    ]
    return Edited([edit.file] if edits else [], {}, move.differences, notes)
