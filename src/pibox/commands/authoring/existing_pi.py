"""`init --from`: reads a pi that was set up by hand, and writes the config for it."""

import json
import math
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.project.config.editing import section
from pibox.project.config.schema import FILTERS
from pibox.project.config.secrets import looks_secret
from pibox.project.config.sources import name_for, parse_source
from pibox.project.lock.folder import secret_in
from pibox.project.workspace import Workspace
from pibox_entry import discovery, settings_file
from pibox_entry.actions import Obstacle
from pibox_entry.exact_json import dumps
from pibox_entry.identity import PATH_SETTINGS, identity, local_path, source_of, switched_on
from pibox_entry.places import Places
from pibox_entry.plan_settings import leaves, with_value
from pibox_entry.record import NewerRecord, parse_record

PI_STATE_KEYS = (
    "$schema",
    "lastChangelogVersion",
    "radiusIntroShown",
    "extensionChangelogVersions",
    "trackingId",
    "deviceId",
)
MACHINE_KEYS = ("shellPath", "npmCommand", "selfUpdateCommand", "externalEditor", "sessionDir", "httpProxy")
LEFT_BEHIND = ("AGENTS.md", "APPEND_SYSTEM.md", "models.json", "keybindings.json", "skills", "prompts", "themes")


class Existing:
    def __init__(self, source: str, workspace: Workspace, layer: str) -> None:
        given = Path(os.path.abspath(os.path.expanduser(source)))
        candidates = (given, *(given / folder / "settings.json" for folder in (".pi/agent", "agent", ".")))
        if not (file := next((each for each in candidates if each.is_file()), None)):
            raise BadInput(
                "usage", f"There is no settings.json in {given}.", "Give --from the folder of your pi, such as ~/.pi."
            )
        self.file, self.workspace, self.layer = file, workspace, layer
        self.places = Places(str(Path.home()), str(file.parent))
        self.notes: list[str] = []
        self.packages: dict[str, dict[str, Any]] = {}
        try:
            settings = json.loads(dumps(settings_file.parse(settings_file.read(str(file)), str(file))))
        except Obstacle as obstacle:
            raise BadInput("config", str(obstacle), "Nothing was written. Correct it, and run this again.") from None
        self._add_entries(settings.pop("packages", None))
        self._add_loose(settings.get("extensions"))
        self.settings = self._portable(settings)
        if others := [name for name in LEFT_BEHIND if (file.parent / name).exists()]:
            self.notes.append(f"Left out {', '.join(others)}. To copy them, use `pibox import` or a [files] table.")
        self.notes.append(
            "Read the config before you share it, because pibox can only guess which settings are secret."
        )

    @property
    def text(self) -> str:
        blocks = {key: value for key, value in self.settings.items() if isinstance(value, dict)}
        plain = {key: value for key, value in self.settings.items() if key not in blocks}
        parts = [section(("packages", name), package) for name, package in self.packages.items()]
        parts += [section(("settings",), plain)] if plain else []
        return "\n".join(parts + [section(("settings", key), block) for key, block in blocks.items()])

    def save_copies(self) -> list[Path]:
        """Writes the copies that the config refers to, and returns where they are."""
        return []

    def _add(self, package: dict[str, Any], name: str = "") -> None:
        name = name or name_for(parse_source(package["source"]), package.get("path"))
        while name in (*self.packages, "pi", "pibox", "node", "node_modules"):
            name += "-2"
        self.packages[name] = package

    def _add_entries(self, entries: Any) -> None:
        seen = set()
        for index, entry in enumerate(entries if isinstance(entries, list) else []):
            source, options = switched_on(source_of(entry) or ""), entry if isinstance(entry, dict) else {}
            which = identity(source, self.places)
            try:
                if not source or which in seen or options.get("autoload") is False:
                    raise ValueError("is invalid, repeats an earlier entry, or is switched off")
                seen.add(which)
                filters = {kind: options[kind] for kind in FILTERS if isinstance(options.get(kind), list)}
                self._add(self._source(source.strip(), *which) | filters)
            except ValueError as error:  # its source is not repeated, since it may hold a login
                self.notes.append(f"Left out packages[{index}], which {error}.")

    def _source(self, source: str, kind: str, name: str) -> dict[str, Any]:
        if kind == "local":
            path = Path(name)
            if not path.exists() or re.search(r"/pibox/native[^/]*/current/", name):
                raise ValueError(
                    f"names {path}, "
                    + ("a folder that pibox installed" if path.exists() else "a path that does not exist")
                )
            return self._local(path)
        if kind == "git" and re.match(r"git:(\w+:(?!//)|[^./:]+/)", source):  # pi's short forms
            source = f"git:{name}" + "".join(f"@{ref}" for ref in re.findall(r"[@#](.+)", source))
        parse_source(source)
        return {"source": source}

    def _local(self, path: Path) -> dict[str, Any]:
        """Returns the keys for a local package. A single file is taken alone, unless it imports its neighbours."""
        source, keys = path, {}
        if path.is_file():
            path = path.resolve()
            has_siblings = re.search(rb"""\b(from|import|require)[\s(]*["']\.\.?/""", path.read_bytes())
            source, keys = path.parent if has_siblings else path, {"path": path.name}
        try:
            secret = "your whole home directory" if Path.home().is_relative_to(source) else secret_in(source)
        except BadInput:
            secret = "over 512 MiB"
        if secret:
            raise ValueError(f"would copy {secret} from {source} into the image")
        return {"source": self.workspace.spelled(source, self.layer), **keys}

    def _add_loose(self, patterns: Any) -> None:
        """Adds the loose extensions. Those that link into one repository become one package."""
        repositories: dict[Path, list[str]] = defaultdict(list)
        own = Path(self.places.agent, "extensions").resolve()
        for real in self._loose(patterns):
            folder = real.parent
            if folder.name == "extensions" and folder != own and not (folder.parent / "settings.json").exists():
                repositories[folder.parent].append(re.sub(r"\.[jt]s$", "", real.name))
            else:
                self._try(real, {"link": True} if real.is_file() else {})
        for repository, names in repositories.items():
            self._try(repository, {"link": names})

    def _try(self, path: Path, keys: dict[str, Any]) -> None:
        try:
            self._add(self._local(path) | keys)
        except ValueError as error:
            self.notes.append(f"Left out {path}, which {error}.")

    def _loose(self, patterns: Any) -> list[Path]:
        named = [each for each in patterns if isinstance(each, str)] if isinstance(patterns, list) else []
        with suppress(ValueError, NewerRecord):  # an extension that a native install switched off still counts
            ours = parse_record(discovery.read_small(self.places.record)).record.overrides
            named = [each for each in named if each not in ours]
        paths = list(discovery.loose_extensions(f"{self.places.agent}/extensions"))
        for path in (local_path(each, self.places) for each in named if each[:1] not in "+-!"):
            is_one = os.path.isfile(path) or discovery.entry_files(path)
            paths += [path] if is_one else list(discovery.loose_extensions(path))
        minus = [local_path(each[1:], self.places) + "/" for each in named if each[:1] in "-!"]
        off = [path for path in paths if any(each.startswith(f"{path}/") for each in minus)]
        self.notes += [f"Left out {path}, which is switched off." for path in off]
        reals = (Path(os.path.realpath(path)) for path in paths if path not in off)
        return list(dict.fromkeys(real for real in reals if not re.search(r"/pibox/native[^/]*/store/", str(real))))

    def _portable(self, settings: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
            builtins = [each for each in settings[key] if "builtin:" in str(each)]
            if key != "extensions" and builtins != settings[key]:
                self.notes.append(
                    f"Left out the local paths in the setting {key}. To copy those files, use a [files] table."
                )
            settings[key] = builtins or {}
        for path, value in leaves({key: value for key, value in settings.items() if key not in PI_STATE_KEYS}):
            if reason := _reason_to_leave_out(path, value):
                self.notes.append(f"Left out the setting {'.'.join(path)}: {reason}.")
            elif value != {}:
                kept = with_value(kept, path, value)
        return kept


def _reason_to_leave_out(path: tuple[str, ...], value: Any) -> str | None:
    if path[0] in MACHINE_KEYS:
        return "it only applies to this machine"
    if path[0] == "defaultProjectTrust":
        return "pibox never tells pi to trust a project"
    if value is None or value in (math.inf, -math.inf):
        return "TOML has no null" if value is None else "the number is too large"
    if looks_secret(path[-1], value):
        return "it looks like a secret, and [settings] is stored in the image"
    items = (
        leaves(value) if isinstance(value, dict) else (((), item) for item in value) if isinstance(value, list) else ()
    )
    return next(filter(None, (_reason_to_leave_out((*path, *keys), item) for keys, item in items)), None)
