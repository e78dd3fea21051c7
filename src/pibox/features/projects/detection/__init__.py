"""Reads a project's own files, and works out the config that follows from them. It runs nothing that it finds."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from pibox.core.errors import BadInput
from pibox.features.projects.detection import compose, devcontainer, keys, node, preparations, python, stacks, versions
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import (
    HIDE,
    Detected,
    DetectedSetting,
    Findings,
    Install,
    Unusable,
    in_folder,
    one_line,
    without_controls,
)
from pibox.project.config.editing import inline
from pibox.project.config.layer import EARLIER, Content, explain, merged
from pibox.project.config.lines import dotted
from pibox.project.config.project import Project
from pibox.project.config.schema import Config
from pibox.project.private_paths import is_pattern
from pibox.project.workspace import LOCAL_NAME
from pibox.targets.box import git, mounts
from pibox_entry.key_paths import ABSENT, leaves, value_at, with_value

# Where two files disagree, the earlier reader wins.
READERS = (
    versions.read,
    devcontainer.read,
    python.read,
    node.read,
    stacks.read,
    compose.read,
    preparations.read,
    keys.read,
)
SHORT_VALUE = 60  # characters


def detect(project: Project) -> Detected:
    """`project` has no pibox.toml yet, but may have the user's personal and local config."""
    found = Findings()
    files = ProjectFiles(project, found)
    for read in READERS:
        read(files, found)
    return settled(project, found)


def settled(project: Project, found: Findings) -> Detected:
    kept: list[DetectedSetting] = []
    content: Content = {}
    first, last = (list(_installs(project, found, each)) for each in (found.installs, found.last_installs))
    for setting in [*_tools(found), *first, *found.settings, *last]:
        key, old = dotted(setting.path), value_at(content, setting.path)
        if any(each[:2] == setting[:2] for each in kept):
            continue
        with found.trying(setting.file, f"{setting.value} for {key}" if setting.is_item else key):
            if re.search("[\ud800-\udfff]", json.dumps(setting.value, ensure_ascii=False)):
                raise Unusable("It has a \\u escape that stands for no character.")
            if setting.is_item:
                value = [*(_start_of(project, setting.path) if old is ABSENT else old), setting.value]
            elif old is ABSENT:
                value = setting.value
            else:
                raise Unusable(
                    f"{next(each.file for each in kept if each.path == setting.path)} sets it too, and wins."
                )
            content = _valid(project, with_value(content, setting.path, value))
            kept.append(setting)
    return Detected(kept, content, list(dict.fromkeys(found.unused)), list(_overridden(project, content)), found.tests)


def _tools(found: Findings) -> Iterator[DetectedSetting]:
    for name, tool in found.tools.items():
        picked = found.version_of(name)
        if picked:
            yield DetectedSetting(("tools", name), picked.version, picked.file)
        if (own := found.in_base.get(name)) and not tool.allows(own):
            advice = f"{tool.required_by} requires {tool.required}. If this old image does not build, do without it."
            found.skip(own.file, f"its {name} {own.version}", advice)
        for other in tool.choices:
            if picked and f"{picked.version.removeprefix('==')}.".startswith(f"{other.version}."):
                continue
            if not tool.allows(other):
                found.skip(other.file, f"{name} {other.version}", f"{tool.required_by} requires {tool.required}.")
            elif picked and other.version != "*":
                found.skip(other.file, f"{name} {other.version}", f"{picked.file} names {picked.version}, and wins.")


def _installs(project: Project, found: Findings, installs: list[Install]) -> Iterator[DetectedSetting]:
    """An install is left out with its folder, because it would then replace the files on the user's machine."""
    for file, folders, command, place, optional in installs:
        with found.trying(file, ""):
            found.count(file, len(folders))
            _valid(project, {"box": {"private": folders}})
            _require_private(project, folders)
            yield from (DetectedSetting(("box", "private"), folder, file) for folder in folders)
            for folder in optional:
                with suppress(Unusable):
                    _require_private(project, [folder])
                    yield DetectedSetting(("box", "private"), folder, file)
            if command:
                yield DetectedSetting(("box", "on_create"), in_folder(place, command), file)


def _require_private(project: Project, entries: list[str]) -> None:
    try:
        mounts.private_folders(project.workspace, entries, project.hidden)
    except BadInput as error:
        raise Unusable(f"{error.message} So pibox installs nothing. Install the part that you work on.") from None
    folders = [entry for entry in entries if not is_pattern(entry)]
    root, outcome = project.workspace.root, "so the box cannot have its own copy, and pibox installs nothing there."
    for folder in folders:
        path = root / folder
        if os.path.realpath(path) != os.path.normpath(path) or (os.path.exists(path) and not os.path.isdir(path)):
            raise Unusable(f"{one_line(folder)} is a link or a file, {outcome}")
        if any(path.is_relative_to(root / each) or (root / each).is_relative_to(path) for each in project.hidden):
            raise Unusable(f"box.hide covers {one_line(folder)} or a part of it, {outcome}")
    if folders and (tracked := git.tracked(project.workspace, folders, ignore_failure=True)):
        raise Unusable(f"git tracks {one_line(tracked[0])}, {outcome}")


def _valid(project: Project, content: Content) -> Content:
    """The config must hold on its own, and between the user's personal and local config."""
    try:
        for contents in ([content], [project.content_of("personal"), content, project.content_of("local")]):
            Config.model_validate(merged(contents))
    except ValidationError as invalid:
        path, problem = explain(invalid.errors()[0])
        key = dotted([step for step in path if isinstance(step, str)])
        raise Unusable(f"{one_line(key)} {problem}{'' if problem.endswith('?') else '.'}") from None
    return content


def _start_of(project: Project, path: tuple[str, ...]) -> list[str]:
    """A new array keeps the items that the user's personal config has. Hidden paths add up by themselves."""
    return [] if path == HIDE or value_at(project.content_of("personal"), path) is ABSENT else [EARLIER]


def _overridden(project: Project, content: Content) -> Iterator[str]:
    local = project.content_of("local")
    for path, _ in leaves(content):
        own = value_at(local, path)
        if own is not ABSENT and path != HIDE and not (isinstance(own, list) and EARLIER in own):
            yield f"{LOCAL_NAME} sets {dotted(path)} too, and overrides the value in pibox.toml."


def config_text(detected: Detected) -> str:
    """What could not be used is kept as comments, for the day on which a test fails for lack of it."""
    lines = ["", "# Not set up by `pibox init`. Delete a line once it is dealt with:"] if detected.unused else []
    lines += [without_controls(f"# - {each.file}: {each.text}") for each in detected.unused]
    for table, content in detected.content.items():
        if table == "services":
            for each in (each for each in detected.settings if each.path[0] == table):
                lines += ["", f"[{dotted(each.path)}]  # from {each.file}"]
                lines += [f"{dotted(path)} = {inline(value)}" for path, value in leaves(each.value)]
            continue
        lines += ["", f"[{table}]"]
        for path, value in sorted(leaves(content), key=lambda leaf: len(leaf[0])):
            lines += _assignment(
                dotted(path), value, [each for each in detected.settings if each.path == (table, *path)]
            )
    return "".join(f"{line}\n" for line in lines)


def _assignment(key: str, value: Any, settings: list[DetectedSetting]) -> list[str]:
    is_short = len({each.file for each in settings}) == 1 and len(inline(value)) <= SHORT_VALUE
    if is_short or not isinstance(value, list):
        return [f"{key} = {inline(value)}  # from {settings[0].file}"]
    files = {each.value: each.file for each in settings}
    items = (f"    {inline(item)},  # from {files.get(item, 'your personal config')}" for item in value)
    return [f"{key} = [", *items, "]"]
