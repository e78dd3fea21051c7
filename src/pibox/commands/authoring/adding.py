"""`pibox add`: the file is written only once pi has loaded the package."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pibox.commands.authoring.package_spec import PackageSpec
from pibox.commands.mutex import machine_box_mutex, pins_mutex
from pibox.core import effects
from pibox.core.errors import BadInput, PiboxError
from pibox.project import file_changes, trust
from pibox.project.config.edit import Edit, Edited, ignoring_local_file
from pibox.project.config.editing import section, with_additions
from pibox.project.config.merge import merged
from pibox.project.config.project import Project
from pibox.project.lock.pinning import LockOptions
from pibox.project.trust import following
from pibox.project.workspace import Workspace

EARLIER_LAYERS = {"personal": (), "project": ("personal",), "local": ("personal", "project")}


def add(workspace: Workspace, ask: trust.Ask, package_spec: PackageSpec, layer: str) -> Edited:
    with machine_box_mutex(workspace) as (target, _), pins_mutex(workspace):
        before = trust.approved_project(workspace, ask)
        effects.untouched(file_changes.SUBJECT, file_changes.UNCHANGED)
        edit, names = Edit(before, layer), _names(package_spec)
        text = _with_package(before, edit, package_spec)
        trial = trust.with_own_edit(before, edit.applied(before, text))
        with trying_packages(
            f"{edit.file} and the lock are unchanged.", "Check the source and its version, or fix the package."
        ):
            pinning = target.resolve(trial.building, LockOptions())
            build = target.build(pinning)
            found = build.verify_report or target.probe(build, trial, pinning.new, user_files=False, custom=False)
        own = tomllib.loads(text).get("packages", {})
        for seen in (each for each in found.packages if each["name"] in names and each["name"] in own):
            text = with_additions(text, section(("packages", seen["name"]), expectation(seen)))
        after = trust.with_own_edit(before, edit.applied(before, text))
        edits, move = edit.changes(text), following.of_edit(before, after)
        ignoring = ignoring_local_file(workspace.root) if layer == "local" else []
        # Only these, so that adding a personal package leaves pibox.lock as it is.
        pinning = pinning.remembering([each for each in found.packages if each["name"] in names])
        locks = pinning.save([*edits, *ignoring], move)
        target.keep(build, after.building, pinning.new)
    files = [*([edit.file] if edits else []), *locks, *(Path(change.path) for change in ignoring)]
    packages = {name: after.config.packages[name].expect.model_dump(exclude_defaults=True) for name in names}
    costs = [each for each in (found.costs or {}).get("packages", []) if each["name"] in names]
    return Edited(files, packages, move.differences, package_spec.notes, costs)


@contextmanager
def trying_packages(unchanged: str, remedy: str) -> Iterator[None]:
    """Starts an error's hint with what is `unchanged`. If a package is at fault, `remedy` replaces the rest."""
    try:
        yield
    except PiboxError as error:
        is_the_packages = error.code in ("probe-failed", "unknown-package", "vendor")
        error.hint = f"{unchanged} {remedy if is_the_packages else error.hint}".strip()
        raise


def _names(package_spec: PackageSpec) -> list[str]:
    return list(dict.fromkeys(name for part in package_spec.parts for name in tomllib.loads(part).get("packages", {})))


def _with_package(project: Project, edit: Edit, package_spec: PackageSpec) -> str:
    name, source = package_spec.source or ("", "")
    if (there := project.config.packages.get(name)) and there.source != source:
        hint = f"Choose another name with --name, or first run: pibox remove {name}"
        raise BadInput(
            "usage", f"The config already has a package named {name}, from {there.source}.", hint, unchanged=True
        )
    earlier = [each for each in project.layers if each.name in EARLIER_LAYERS[edit.layer]]
    # pibox.toml must be valid alone, so no file of a project relies on the personal one.
    below = merged(each.content for each in earlier if each.name != "personal")
    text = edit.text
    for part in package_spec.parts:
        text = with_additions(text, part, below, merged(each.content for each in earlier))
    return text


def expectation(seen: dict[str, Any]) -> dict[str, Any]:
    """Returns the `expect` key for what verify saw a package provide."""
    # pi adds a number to a command that two extensions register, and that name may change.
    seen = {**seen, "commands": [name for name in seen["commands"] if not re.search(r":\d+$", name)]}
    found = {kind: seen[kind] for kind in ("tools", "commands", "skills", "flags") if seen[kind]}
    found = found or ({"extensions": seen["extensions"]} if seen["extensions"] else {})
    return {"expect": found} if found else {}
