"""The old pi's instructions, models and skills as [files] of the personal config, without their literal keys."""

import json
import os
import re
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pibox.core.paths import config_folder, data_folder, user_path
from pibox.features.projects.existing_packages import RESOURCES, SIZE_LIMIT, Copies, Copy, read_tree, resource_paths
from pibox.project.config.values import VALUE, holds_key, looks_secret
from pibox.project.file_changes import FileChange
from pibox.project.workspace import with_tilde
from pibox_entry import exact_json, models
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.survey import AGENT

WITH_VARIABLES = ("models.json", "mcp.json")  # in these files pi expands ${NAME}, but only in some places
EXPANDED_KEYS, EXPANDED_TABLES = ("apiKey", "clientSecret"), ("headers", "env")
DUMMIES = ("none", "dummy", "empty", "ollama", "lm-studio", "lmstudio", "local", "not-needed")
REFERENCE = re.compile(r"^!|(?<!\$)\$\{?[A-Za-z_]|^[A-Z][A-Z0-9]*(_[A-Z0-9]+)+$")  # the last is an older pi's form
OPAQUE = re.compile(r"(?=[A-Za-z0-9]*\d)[A-Za-z0-9]{20,}")
STRING = r'"(?:[^"\\]|\\.)*"'
HEADER = "# Keys from your old pi. box.env_file gives them to each command, and they are stored in no image.\n"
INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "SYSTEM.md", "APPEND_SYSTEM.md")
JSON_FILES = ("models.json", "mcp.json", "keybindings.json")
FOLDERS = (*RESOURCES, "agents", "observers")  # pi-subagents and pi-observers read the last two
SHARED_SKILLS = ".agents/skills"
ONLY_HERE = "Only this project's box gets it."


class KeysFile:
    def __init__(self) -> None:
        self.path = data_folder() / "keys.env"
        self._was = self.path.read_bytes() if self.path.is_file() else None
        self._there = dotenv_values(self.path, interpolate=False) if self._was else {}
        self.needed: dict[str, str] = {}  # the variables that the copies refer to

    def without_keys(self, file: Path, content: bytes) -> bytes:
        """Returns a JSON file with variables in place of its keys. Raises ValueError if a secret would remain."""
        try:
            text = content.decode("utf-8-sig")
            parsed = models.parse(text, file.name)
        except (EntryError, UnicodeDecodeError):
            raise ValueError("is not a JSON object, so pibox cannot tell whether it holds a key") from None
        taken: dict[str, str] = {}
        cleaned = self._cleaned(parsed, (file.name,), taken)
        self.needed |= taken
        comments = " ".join(re.findall(r"//.*", re.sub(STRING, lambda found: found[0].replace("//", ""), text)))
        has_doubtful_comment = re.search(r"(?i)key|token|secret|passw|auth", comments) or OPAQUE.search(comments)
        return exact_json.encode(cleaned) if taken or has_doubtful_comment else content

    def _cleaned(self, node: Any, path: tuple[str, ...], taken: dict[str, str]) -> Any:
        if isinstance(node, dict):
            return {key: self._cleaned(value, (*path, key), taken) for key, value in node.items()}
        if isinstance(node, list):
            return [self._cleaned(item, (*path, "item"), taken) for item in node]
        if not isinstance(node, str):
            return node
        is_expanded = path[0] in WITH_VARIABLES and (path[-1] in EXPANDED_KEYS or path[-2] in EXPANDED_TABLES)
        has_key = holds_key(node.encode(errors="replace"))
        if is_expanded and not REFERENCE.search(node):
            is_secret = has_key or looks_secret(path[-1], node) or OPAQUE.search(node)
            return f"${{{self._variable(path, node, taken)}}}" if is_secret and node.lower() not in DUMMIES else node
        if has_key or (VALUE.search(node) or OPAQUE.search(node) if is_expanded else looks_secret(path[-1], node)):
            raise ValueError(f"seems to have a secret in {json.dumps('.'.join(path[1:]))}")
        return node

    def _variable(self, path: tuple[str, ...], literal: str, taken: dict[str, str]) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join([Path(path[0]).stem, *path[2:3], path[-1]]))
        name, value = re.sub(r"[^A-Z0-9]+", "_", words.upper())[:100], re.sub(r"\$([$!])", r"\1", literal)
        while (self._there | self.needed | taken).get(name, value) != value:
            name += "_2"
        taken[name] = value
        return name

    def changes(self) -> list[FileChange]:
        new = {name: re.sub(r"['\\]", r"\\\g<0>", key) for name, key in self.needed.items() if name not in self._there}
        lines = "".join(f"{name}='{key}'\n" for name, key in new.items()).encode()
        start = self._was.rstrip(b"\n") + b"\n" if self._was else HEADER.encode()
        return [FileChange.of(self.path, self._was, start + lines, 0o600)] if new else []


class HomeFiles:
    def __init__(
        self, old: OldPi, settings: dict[str, Any], given: dict[str, str], linked: list[Path], keys: KeysFile
    ) -> None:
        """`given` is the personal config's [files]. The skills in the `linked` folders come with their packages."""
        self.old, self.given, self.linked, self.keys = old, given, linked, keys
        self.table: dict[str, str] = {}
        self.copies = Copies()
        self.handled: list[str] = []  # what the import must leave out, or it would hide the defaults
        self.with_keys: list[str] = []  # the files that need box.env_file
        self.notes: list[str] = []
        for name in (*INSTRUCTIONS, *JSON_FILES, *FOLDERS):
            self._take(f"{AGENT}/{name}", Path(old.agent, name), Path())
        if old.agent.endswith(f"/{AGENT}"):
            self._take(SHARED_SKILLS, Path(old.home, SHARED_SKILLS), Path())
        for key, item in resource_paths(settings):
            self._take_named(key, item)

    def _take_named(self, key: str, item: str) -> None:
        """Brings a further place of skills, prompts or themes into the usual folder, where pi finds them too."""
        self.handled.append(item)
        if not (found := self.old.find(item)):
            self.notes.append(f"Left out {item} in the setting {key}: it does not exist.")
            return
        path = Path(found).parent if found.endswith("/SKILL.md") else Path(found)
        usual = (Path(self.old.agent, key), Path(self.old.home, SHARED_SKILLS))
        if not any(path.is_relative_to(folder) for folder in usual):
            is_one = path.is_file() or (path / "SKILL.md").exists()
            self._take(f"{AGENT}/{key}", path, Path(path.name if is_one else ""), is_imported=False)

    def _take(self, key: str, source: Path, below: Path, *, is_imported: bool = True) -> None:
        """Copies `source` to `below` in the [files] entry `key`."""
        name = key.removeprefix(f"{AGENT}/") if key != SHARED_SKILLS else "shared-skills"
        top, fate = config_folder() / "agent" / name, f" {ONLY_HERE}" if is_imported else ""
        try:
            files = self._read(source, name)
        except ValueError as error:
            self.notes.append(f"Left {name} out of the config, because it {error}.{fate}")
            return
        if files and self._is_given_otherwise(key, top):
            self.notes.append(f"Your personal config has its own ~/{key}, so the old one is not added to it.{fate}")
            return
        for inside, copy in files.items():
            path, place = top / below / inside, str(key / below / inside)
            if copy.holds_secret:
                self.notes.append(f"Left {name / below / inside} out of the config, because it holds a key.{fate}")
                continue
            if self.copies.setdefault(path, copy) != copy:
                self.notes.append(f"Left out {source / inside}, because there is another ~/{place}.")
            elif os.path.lexists(path) and not copy.is_at(path):
                self.notes.append(f"Kept your {with_tilde(path)}, which differs from the old one.")
            self.table[key] = f"./agent/{name}"
            self.handled += [place] if is_imported else []

    def _read(self, source: Path, name: str) -> Copies:
        files = {
            inside: copy
            for inside, copy in read_tree(source, self.old).items()
            if not (name == "skills" and any((source / inside).resolve().is_relative_to(each) for each in self.linked))
        }
        if sum(len(copy.content) for copy in (*files.values(), *self.copies.values())) > SIZE_LIMIT:
            raise ValueError("would put [files] over its limit of 64 MiB")
        if name in JSON_FILES and source.is_file() and files:
            before = len(self.keys.needed)
            files = {Path(): Copy(self.keys.without_keys(source, files[Path()].content))}
            self.with_keys += [f"{AGENT}/{name}"] if len(self.keys.needed) > before else []
        return files

    def _is_given_otherwise(self, key: str, top: Path) -> bool:
        for other, text in self.given.items():
            place, source = Path(other.removeprefix("~/")), user_path(text)
            if place == Path(key) and source != top:
                return True
            if place in Path(key).parents and (source / Path(key).relative_to(place)).exists():
                return True
        return False
