"""Edits a config's text and keeps its comments and layout. Each edit is checked by parsing the result."""

import codecs
import difflib
import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AbstractTable, Comment, Table, Whitespace

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.project.config.layer import EARLIER, Content, parse_layer
from pibox.project.config.lines import dotted
from pibox.project.config.project import Project
from pibox.project.file_changes import LARGEST, FileChange
from pibox.project.workspace import LOCAL_NAME
from pibox_entry.key_paths import ABSENT, KeyPath, leaves, value_at, with_value

WIDTH = 90


def section(path: KeyPath, content: Content) -> str:
    """Returns one TOML table, with dotted keys for its nested values."""
    lines = [f"{_key(keys).as_string()} = {_item(value).as_string()}" for keys, value in leaves(content)]
    return "\n".join([f"[{_key(path).as_string()}]", *lines, ""])


def inline(value: Any) -> str:
    return str(_item(value, width=None).as_string())


def _key(path: Sequence[str]) -> Any:
    return tomlkit.key(list(path) if path[1:] else path[0])


def _item(value: Any, width: int | None = WIDTH) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(item, None) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_item(item, None) for item in value)
        return array.multiline(bool(width and len(array.as_string()) > width))
    return tomlkit.item(value)


def with_additions(text: str, additions: str, below: Content | None = None, earlier: Content | None = None) -> str:
    """Adds the keys and array items that are missing from both the text and `below`, on which the file can rely.

    `earlier` is all that the earlier layers give. A new array that would replace one of those starts with "...".
    """
    for part in re.split(r"(?m)^(?=\[)", additions):
        before = wanted = tomllib.loads(text)
        for path, value in leaves(tomllib.loads(part)):
            old, given = value_at(before, path), value_at(below or {}, path)
            if old is ABSENT and isinstance(value, list) and isinstance(value_at(earlier or {}, path), list):
                old = [EARLIER]
            if isinstance(value, list) and isinstance(old, list):
                there = [*old, *given] if EARLIER in old and isinstance(given, list) else old
                if missing := [item for item in value if item not in there]:
                    wanted = with_value(wanted, path, old + missing)
            elif old is ABSENT and given is ABSENT:
                wanted = with_value(wanted, path, value)
        if wanted != before:
            appended = f"{text.rstrip()}\n\n{part.strip()}\n".lstrip("\n")
            text = appended if _means(appended, wanted) else _in_place(text, before, wanted)
    return text


def _means(text: str, content: Content) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        return _values(tomllib.loads(text)) == _values(content)
    return False


def _values(content: Content) -> dict[KeyPath, Any]:
    """Returns the values by their key paths, ignoring empty tables."""
    return {path: value for path, value in leaves(content) if value != {}}


def _in_place(text: str, before: Content, wanted: Content) -> str:
    for path, value in leaves(wanted):
        if (old := value_at(before, path)) != value:
            before = with_value(before, path, value)
            attempts = (_attempt(text, path, old, value), f"{text.rstrip()}\n\n{section(path[:-1], {path[-1]: value})}")
            attempts = attempts if path[0] in tomllib.loads(text) else attempts[::-1]
            text = _checked(next((each for each in attempts if _means(each, before)), text), before, path)
    return text


def _attempt(text: str, path: KeyPath, old: Any, value: Any) -> str:
    with suppress(TOMLKitError, ValueError, TypeError):
        document = tomlkit.parse(text if text.endswith("\n") else f"{text}\n")
        tables = list(accumulate(path[:-1], lambda table, key: table.get(key, {}), initial=document))
        # Find the deepest table that is written out, and not only implied by a dotted key or a longer header.
        written = (n for n, each in enumerate(tables) if isinstance(each, AbstractTable) and not _is_implied(each))
        depth = max(written, default=0)
        if old is not ABSENT:
            tables[-1][path[-1]].extend(value[len(old) :])
        elif isinstance(table := tables[depth], Table):
            _append(table, list(path[depth:]), value)
        else:
            depth = max(n for n, each in enumerate(tables) if each or not n)
            tables[depth][path[depth]] = _item(value_at(with_value({}, path, value), path[: depth + 1]), None)
        return document.as_string()
    return text


def _is_implied(table: AbstractTable) -> bool:
    return isinstance(table, Table) and table.is_super_table()


def _append(table: Table, keys: list[str], value: Any) -> None:
    """Adds a key before the comments at the table's end, which belong to the next table."""
    body, ending = table.value.body, []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        ending.append(body.pop())
    table.append(_key(keys), _item(value))
    body.extend(reversed(ending))


def without(text: str, paths: Sequence[KeyPath]) -> str:
    """Removes these keys, and any table that becomes empty. Comments on their own lines are kept."""
    for named in paths:
        wanted, path = tomllib.loads(text), named
        while path[1:] and len(value_at(wanted, path[:-1])) == 1:
            path = path[:-1]
        del value_at(wanted, path[:-1])[path[-1]]
        document = table = tomlkit.parse(text)
        with suppress(TOMLKitError, KeyError):
            for key in path[:-1]:
                table = table[key]
            del table[path[-1]]
        text = _checked(_with_comments(text, document.as_string()), wanted, path)
    return text


def _with_comments(old: str, new: str) -> str:
    before, after, lines = old.splitlines(keepends=True), new.splitlines(keepends=True), []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        lines += after[new_start:new_end]
        lines += [line for line in before[start:end] if kind != "equal" and line.lstrip().startswith("#")]
    text = "".join(lines)
    return text if old.endswith("\n\n") or not text.strip() else text.rstrip("\n") + "\n"


def _checked(text: str, wanted: Content, path: KeyPath) -> str:
    if not _means(text, wanted):
        message = f"{dotted(path)} is laid out in a way that pibox cannot edit safely."
        raise BadInput("config", message, "Make this edit by hand.", unchanged=True)
    return text


class Edit:
    def __init__(self, project: Project, layer: str) -> None:
        workspace = project.workspace
        self.layer, self.file = layer, workspace.layer_files[layer]
        self._real = Path(os.path.realpath(self.file))
        if layer != "personal" and not workspace.holds(self._real):
            message = f"{self.file} is a link out of the workspace, which pibox does not write through."
            raise BadInput("config", message, f"Edit {self._real} by hand.", unchanged=True)
        found = next((each for each in project.layers if each.name == layer), None)
        self.text, self._was = (found.text, found.raw) if found else ("", None)

    def applied(self, project: Project, text: str) -> Project:
        if self.layer == "project":
            workspace = project.workspace._replace(config_file=self.file)
            project = Project(workspace, project.layers, project.config, project.readings)
        return project.with_layer(parse_layer(self.layer, self.file, text))

    def changes(self, text: str) -> list[FileChange]:
        """Returns the change that writes this text, with the file's line endings, byte order mark and mode."""
        was, content = self._was or b"", text.encode()
        content = content.replace(b"\n", b"\r\n") if b"\r\n" in was else content
        if was.startswith(codecs.BOM_UTF8):
            content = codecs.BOM_UTF8 + content
        return [] if text == self.text else [FileChange.of(self._real, self._was, content)]


def ignoring_local_file(root: Path) -> list[FileChange]:
    """Returns the change that adds pibox.local.toml to .gitignore, if that is needed."""
    file = root / ".gitignore"
    if file.is_symlink() or not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return []
    old = read_limited(file, LARGEST, "config")
    content, name = old or b"", LOCAL_NAME.encode()
    if name in (line.lstrip(b"/") for line in content.split()):
        return []
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    if content and not content.endswith(b"\n"):
        content += ending
    return [FileChange.of(file, old, content + name + ending)]
