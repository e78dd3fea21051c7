"""`add` and `remove`. A package is written to the config only once pi has loaded it."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pibox.command.mutex import machine_box_mutex, pins_mutex
from pibox.core import effects, files
from pibox.core.errors import BadInput, PiboxError
from pibox.features.packages.package_spec import PackageSpec
from pibox.project import file_changes, trust
from pibox.project.config import catalog
from pibox.project.config.editing import Edit, ignoring_local_file, section, with_additions, without
from pibox.project.config.layer import Layer, merged
from pibox.project.config.project import Project
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import outdated
from pibox.project.pinning import LockOptions, pin_with
from pibox.project.trust import own_changes
from pibox.project.trust.own_changes import Edited
from pibox.project.workspace import Workspace
from pibox_entry.key_paths import KeyPath, leaves, value_at

EARLIER_LAYERS = {"personal": (), "project": ("personal",), "local": ("personal", "project")}


def add(workspace: Workspace, ask: trust.Ask, package_spec: PackageSpec, layer: str) -> tuple[Edited, bool]:
    """Also returns whether the running box has got the addition."""
    with machine_box_mutex(workspace) as (target, _), pins_mutex(workspace):
        before = trust.approved_project(workspace, ask)
        effects.untouched(file_changes.SUBJECT, file_changes.UNCHANGED)
        edit, names = Edit(before, layer), _names(package_spec)
        text = with_package(before, edit, package_spec)
        trial = trust.with_own_edit(before, edit.applied(before, text))
        remedy = "Check the name." if package_spec.program else "Check the source and its version, or fix the package."
        with trying_packages(f"{edit.file} and the lock are unchanged.", remedy):
            pinning = target.resolve(trial.building, LockOptions())
            build = target.build(pinning)
            found = build.verify_report or target.probe(build, trial, pinning.new, user_files=False, custom=False)
            if any(trial.config.packages[name].dev for name in names):  # which only loads beside the workspace
                found = target.probe(build, trial, pinning.new, user_files=True, custom=True)
                own_checks = [each for each in found.checks if found.tools is None or each["subject"] in names]
                replace(found, checks=own_checks).require("probe-failed", "The package did not pass its checks.", "")
        own = tomllib.loads(text).get("packages", {})
        for seen in (each for each in found.packages if each["name"] in names and each["name"] in own):
            text = with_additions(text, section(("packages", seen["name"]), expectation(seen)))
        after = trust.with_own_edit(before, edit.applied(before, text))
        edits, move = edit.changes(text), own_changes.of_edit(before, after)
        ignoring = ignoring_local_file(workspace.root) if layer == "local" else []
        # Only these, so that adding a personal package leaves pibox.lock as it is.
        pinning = pinning.remembering([each for each in found.packages if each["name"] in names])
        locks = pinning.save([*edits, *ignoring], move)
        target.keep(build, after.building, pinning.new)
        is_in_use = target.extend(before, pinning.old, after, pinning.new)
    files = [*([edit.file] if edits else []), *locks, *(Path(change.path) for change in ignoring)]
    packages = {name: after.config.packages[name].expect.model_dump(exclude_defaults=True) for name in names}
    costs = [each for each in (found.costs or {}).get("packages", []) if each["name"] in names]
    packages |= {package_spec.program: {}} if package_spec.program else {}
    return Edited(files, packages, move.differences, package_spec.notes, costs), is_in_use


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


def with_package(project: Project, edit: Edit, package_spec: PackageSpec) -> str:
    name, source = package_spec.source or ("", "")
    if (there := project.config.packages.get(name)) and there.source != source:
        hint = f"Choose another name with --name, or first run: pibox remove {name}"
        raise BadInput(
            "usage", f"The config already has a package named {name}, from {there.source}.", hint, unchanged=True
        )
    for tool, version in (
        tomllib.loads(package_spec.parts[0]).get("tools", {}) if package_spec.program else {}
    ).items():
        if version != "*" and (had := project.config.tools.get(tool, version)) != version:
            hint = "To change its version, edit [tools] in the config."
            raise BadInput("usage", f'The config already has {tool} = "{had}".', hint, unchanged=True)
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


def remove(workspace: Workspace, name: str, only: str | None) -> Edited:
    with pins_mutex(workspace):
        files.delete_abandoned()
        before = trust.as_written(workspace)
        after, edits = _without(before, name, _layers(before, name, only))
        entry = _entry_of(before, name)
        changes = [change for edit, text in edits.items() for change in edit.changes(text)]
        move, readable = own_changes.of_edit(before, after), trust.approved_part_of(after)
        done, pair = Edited([edit.file for edit in edits], {name: {}}, move.differences), LockPair(readable)
        is_all_read = readable.config.packages == after.config.packages
        if pair.lock and is_all_read and set(outdated(readable, pair.lock)) <= {name} - set(after.config.packages):
            done.files += pin_with(lambda _: {}, readable, pair, pair.base, LockOptions()).save(changes, move)
        else:
            file_changes.commit(workspace, [*changes, *own_changes.approval_changes(workspace, move)])
    if name in after.config.packages:
        done.notes.append(
            f"{name} stays installed, because another config file has it too. `pibox config` shows which."
        )
    elif (key := (entry and entry.settings_key) or name) in after.config.settings:
        done.notes.append(f"Your own [settings.{key}] is kept.")
    return done


def without_package(project: Project, name: str) -> Project:
    """Takes it out of every layer, and writes nothing."""
    having = [layer for layer in project.layers if name in layer.content.get("packages", {})]
    return _without(project, name, having or _layers(project, name, None))[0]


def _without(before: Project, name: str, layers: list[Layer]) -> tuple[Project, dict[Edit, str]]:
    after, edits = before, {}
    for layer in reversed(layers):  # the later one may only add to the earlier one's table
        edit = Edit(before, layer.name)
        edits[edit] = without(edit.text, [("packages", name), *_untouched_defaults(_entry_of(before, name), layer)])
        after = edit.applied(after, edits[edit])
    return after, edits


def _entry_of(project: Project, name: str) -> catalog.CatalogEntry | None:
    return catalog.entry_for(project.config.packages[name].origin) or catalog.entries().get(name)


def _layers(project: Project, name: str, only: str | None) -> list[Layer]:
    having = [layer for layer in project.layers if name in layer.content.get("packages", {})]
    if chosen := [layer for layer in having if layer.name == only or (not only and layer.name != "personal")]:
        return chosen
    if having:
        flag = "" if having[0].name == "project" else f" --{having[0].name}"
        message = f"{name} is in {having[0].file}" + (", which every project reads." if flag == " --personal" else ".")
        raise BadInput("usage", message, f"To remove it there, run: pibox remove {name}{flag}")
    kind, _, program = name.partition(":")
    if program and (key := {"apt": "image.apt", "tool": "[tools]"}.get(kind)):
        raise BadInput("usage", "remove is for pi packages.", f"Delete {program} from {key} in the config.")
    if (entry := catalog.entries().get(name)) and "packages" not in entry.content:
        added = ", ".join(entry.content["image"]["apt"])
        raise BadInput("usage", "remove is for pi packages.", f"Delete {added} from image.apt in the config.")
    known = list(project.config.packages)
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]}?" if near else f"The packages are: {', '.join(known) or 'none'}"
    raise BadInput("usage", f"There is no package {name}.", hint)


def _untouched_defaults(entry: catalog.CatalogEntry | None, layer: Layer) -> list[KeyPath]:
    """Returns the settings that the catalog wrote for this package, and that the user has not changed."""
    if not entry:
        return []
    defaults = list(leaves({"settings": entry.content.get("settings", {})}))
    for preset in catalog.presets().values():
        defaults += [leaf for leaf in leaves(preset.content) if leaf[0][:2] == ("settings", entry.settings_key)]
    own = merged([layer.content])  # without any "..."
    return list(dict.fromkeys(path for path, value in defaults if value != {} and value_at(own, path) == value))
