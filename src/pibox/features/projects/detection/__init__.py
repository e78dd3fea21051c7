"""Reads a project's own files, and works out the config that follows from them. It runs nothing that it finds."""

import os
import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from pibox.features.projects.detection import devcontainer, keys, languages
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import HIDE, Detected, DetectedSetting, Findings, Unusable, one_line
from pibox.project.config.editing import inline
from pibox.project.config.layer import EARLIER, Content, explain, merged
from pibox.project.config.lines import dotted
from pibox.project.config.project import Project
from pibox.project.config.schema import Config
from pibox.project.workspace import LOCAL_NAME
from pibox.targets.box import git
from pibox_entry.key_paths import ABSENT, leaves, value_at, with_value

# Where two files disagree, the earlier reader wins.
READERS = (
    languages.read_version_managers,
    languages.read_python_version,
    languages.read_node_version,
    languages.read_rust,
    devcontainer.read,
    languages.read_python_project,
    languages.read_node_project,
    languages.read_go,
    keys.read,
)
OTHER_MANAGERS = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "Gemfile.lock")
SHORT_VALUE = 60  # characters


def detect(project: Project) -> Detected:
    """`project` has no pibox.toml yet, but may have the user's personal and local config."""
    found = Findings()
    files = ProjectFiles(project, found)
    for read in READERS:
        read(files, found)
    _list_unread(files, found)
    return settled(project, found)


def _list_unread(files: ProjectFiles, found: Findings) -> None:
    advice = "Add the command that installs it to box.on_create."
    for name in filter(files.has, OTHER_MANAGERS):
        found.skip(name, "", f"pibox reads only the lock files of uv and npm. {advice}")
    if files.has("requirements.txt") and not files.has("uv.lock") and not found.runs(r"requirements\.txt"):
        found.skip("requirements.txt", "", f"pibox reads only the lock files of uv and npm. {advice}")
    for folder in files.folders("."):
        for name in filter(files.has, (f"{folder}/uv.lock", f"{folder}/package-lock.json")):
            found.skip(name, "", f"pibox reads only the project's top folder. {advice}")
        if files.has(name := f"{folder}/go.mod") and "go" not in found.tools:
            found.skip(name, "", "pibox reads only the project's top folder. Add go to [tools].")


def settled(project: Project, found: Findings) -> Detected:
    kept: list[DetectedSetting] = []
    content: Content = {}
    for setting in [*_tools(found), *_installs(project, found), *found.settings]:
        key, old = dotted(setting.path), value_at(content, setting.path)
        if any(each[:2] == setting[:2] for each in kept):
            continue
        with found.trying(setting.file, f"{setting.value} for {key}" if setting.is_item else key):
            if re.search("[\ud800-\udfff]", str(setting.value)):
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
    return Detected(kept, content, list(dict.fromkeys(found.unused)), list(_overridden(project, content)))


def _tools(found: Findings) -> Iterator[DetectedSetting]:
    for name, tool in found.tools.items():
        picked = found.version_of(name)
        if picked:
            yield DetectedSetting(("tools", name), picked.version, picked.file)
        for other in tool.choices:
            if not tool.allows(other):
                found.skip(other.file, f"{name} {other.version}", f"{tool.required_by} requires {tool.required}.")
            elif picked and other.version != "*" and not f"{picked.version}.".startswith(f"{other.version}."):
                found.skip(other.file, f"{name} {other.version}", f"{picked.file} names {picked.version}, and wins.")


def _installs(project: Project, found: Findings) -> Iterator[DetectedSetting]:
    """An install is left out with its folder, because it would then replace the files on the user's machine."""
    for file, folders, command in found.installs:
        with found.trying(file, ""):
            found.count(file, len(folders))
            _valid(project, {"box": {"private": folders}})
            _require_private(project, folders)
            yield from (DetectedSetting(("box", "private"), folder, file) for folder in folders)
            yield from [DetectedSetting(("box", "on_create"), command, file)] if command else []


def _require_private(project: Project, folders: list[str]) -> None:
    root, outcome = project.workspace.root, "so the box cannot have its own copy, and pibox installs nothing there."
    for folder in folders:
        path = root / folder
        if os.path.realpath(path) != os.path.normpath(path) or (os.path.exists(path) and not os.path.isdir(path)):
            raise Unusable(f"{one_line(folder)} is a link or a file, {outcome}")
        if any(path.is_relative_to(root / each) or (root / each).is_relative_to(path) for each in project.hidden):
            raise Unusable(f"box.hide covers {one_line(folder)} or a part of it, {outcome}")
    if tracked := git.tracked(project.workspace, folders, ignore_failure=True):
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
    lines = []
    for table, content in detected.content.items():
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
