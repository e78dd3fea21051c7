"""The old pi's instructions, models, skills and the like, as [files] of the personal config."""

import os
from pathlib import Path
from typing import Any

from pibox.commands.authoring.existing_settings import RESOURCES, resource_paths
from pibox.commands.authoring.own_copies import SIZE_LIMIT, Copies, Copy, read_tree
from pibox.commands.moving.keys_file import KeysFile
from pibox.core.paths import config_folder, user_path
from pibox.project.workspace import with_tilde
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.survey import AGENT

INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "SYSTEM.md", "APPEND_SYSTEM.md")
JSON_FILES = ("models.json", "mcp.json", "keybindings.json")
FOLDERS = (*RESOURCES, "agents", "observers")  # pi-subagents and pi-observers read the last two
SHARED_SKILLS = ".agents/skills"
ONLY_HERE = "Only this project's box gets it."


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
