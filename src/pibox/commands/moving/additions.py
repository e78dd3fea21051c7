"""Works out what the personal config lacks of the old set-up. It writes nothing."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pibox.commands.authoring.existing_packages import ExistingPackages, Found
from pibox.commands.authoring.existing_pi import config_text, package_table, read_settings
from pibox.commands.authoring.existing_settings import config_settings
from pibox.commands.authoring.own_copies import Copies
from pibox.commands.moving import versions
from pibox.commands.moving.home_files import HomeFiles
from pibox.commands.moving.keys_file import KeysFile
from pibox.core.errors import BadInput
from pibox.core.paths import user_path
from pibox.project.approved import ApprovedProject
from pibox.project.config import catalog
from pibox.project.config.editing import section
from pibox.project.config.merge import merged
from pibox.project.config.schema import Package
from pibox.project.config.sources import Folder, identity, parse_source
from pibox.project.workspace import with_tilde
from pibox_entry.plan_settings import ABSENT, leaves, value_at, with_value
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.survey import AGENT


class Additions:
    def __init__(self, old: OldPi, project: ApprovedProject, without: list[str]) -> None:
        self.old, self.project = old, project
        self.personal = merged([project.content_of("personal")])
        self.packages: dict[str, dict[str, Any]] = {}  # the new tables
        self.names: list[str] = []  # all of the old packages that the personal config will have
        self.copies, self.keys = Copies(), KeysFile()
        settings = read_settings(Path(old.places.settings)) if old.may_read(old.places.settings) else {}
        existing = ExistingPackages(old, settings, copying=True)
        _require_known(without, [each.name for each in existing.found])
        self.notes = list(existing.notes)
        # What the import must leave out, and what the old pi is asked without.
        self.handled = [item for each in existing.found for item in each.known_as]
        unwanted = [item for each in existing.found if each.name in without for item in each.known_as]
        self.unwanted = [item.removeprefix(f"{AGENT}/extensions/") for item in unwanted]
        wanted = [each for each in existing.found if each.name not in without]
        for found in wanted:
            self._add_package(found)
        linked = [Path(each.source).resolve() for each in wanted if isinstance(each.keys.get("link"), list)]
        self.settings = self._settings(settings)
        parts = [self._pi(settings), config_text(self.packages, self.settings), self._programs()]
        self.text = "\n".join(filter(None, [*parts, self._files(settings, linked)]))

    def _pi(self, settings: dict[str, Any]) -> str:
        version, notes = versions.pi_version(self.old, settings, self.project.workspace)
        given = [layer for layer in self.project.layers if "version" in layer.content.get("pi", {})]
        chosen = self.project.config.pi.version
        if not given:
            self.notes += notes
        elif version and version != chosen:
            self.notes.append(f"You had pi {version}, but {with_tilde(given[-1].file)} asks for {chosen}.")
        return (
            section(("pi",), {"version": version}) if version and "version" not in self.personal.get("pi", {}) else ""
        )

    def _add_package(self, found: Found) -> None:
        name, own = self._name_for(found), self.personal.get("packages", {})
        there = self.project.config.packages.get(name)
        if name in own:
            self.names.append(name)
            self._note_difference(name, found, own[name].get("source", ""))
        elif there and (there.path, there.link) != (found.keys.get("path"), found.keys.get("link", False)):
            # The two tables would merge into one that fits neither source.
            self.notes.append(f"Left out {name}, because this project has another package of that name.")
        else:
            if isinstance(found.source, str):
                found = found._replace(source=versions.with_installed_version(found.source, self.old))
            self.names.append(name)
            table = package_table(found._replace(name=name), self.project.workspace, "personal", self.copies)
            self.packages[name] = table

    def _name_for(self, found: Found) -> str:
        """Returns the name that the config has for this package, or else one that no other package has."""
        packages = self.project.config.packages
        if same := next((name for name, package in packages.items() if self._is_same(found, package)), None):
            return same
        name = found.name
        # A folder has only its name to go by, so one with the name of a package counts as that package.
        while name in self.packages or (
            name in packages and isinstance(found.source, str) and not isinstance(packages[name].origin, Folder)
        ):
            name += "-2"
        return name

    def _is_same(self, found: Found, package: Package) -> bool:
        if package.path != found.keys.get("path"):
            return False
        if isinstance(origin := package.origin, Folder):
            return self.project.host_path(origin.path).resolve() == Path(found.source).resolve()
        return isinstance(found.source, str) and identity(origin) == identity(parse_source(found.source))

    def _note_difference(self, name: str, found: Found, source: str) -> None:
        if not found.files or not source:
            return
        folder = user_path(source)
        if folder.resolve() == Path(found.source).resolve():
            self.notes.append(
                f"Your personal config loads {name} from the old folder. To get a copy instead, run "
                f"`pibox remove {name} --personal`, and then this command again."
            )
        elif not all(copy.is_at(folder if folder.is_file() else folder / path) for path, copy in found.files.items()):
            self.notes.append(f"Kept the {name} of your personal config, which differs from the old one.")

    def _settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Returns those that the personal config has no value for."""
        wanted, notes = config_settings(settings)
        self.notes += notes
        new: dict[str, Any] = {}
        for path, value in leaves(wanted):
            own = (value_at(self.personal.get("settings", {}), path[: depth + 1]) for depth in range(len(path)))
            *above, there = own
            if there is ABSENT and all(each is ABSENT or isinstance(each, dict) for each in above):
                new = with_value(new, path, value)
            elif there != value:
                self.notes.append(f"Kept the setting {'.'.join(path)} of your personal config.")
        return new

    def _programs(self) -> str:
        """Returns the Debian packages that the catalog knows the new packages to need."""
        entries = (catalog.entry_for(parse_source(table["source"])) for table in self.packages.values())
        apt = [name for entry in entries if entry for name in entry.content.get("image", {}).get("apt", [])]
        return section(("image",), {"apt": list(dict.fromkeys(apt))}) if apt else ""

    def _files(self, settings: dict[str, Any], linked: list[Path]) -> str:
        given = self.personal.get("files", {})
        files = HomeFiles(self.old, settings, given, linked, self.keys)
        self.copies |= files.copies
        self.notes += files.notes
        self.handled += files.handled
        table = {key: source for key, source in files.table.items() if key not in given and f"~/{key}" not in given}
        return "\n".join(filter(None, [section(("files",), table) if table else "", self._env_file(files.with_keys)]))

    def _env_file(self, with_keys: list[str]) -> str:
        if not with_keys:
            return ""
        ours, in_use = with_tilde(self.keys.path), self.project.config.box.env_file
        names = " and ".join(Path(place).name for place in with_keys)
        if in_use and self.project.host_path(in_use) != self.keys.path:
            self.handled = [place for place in self.handled if place not in with_keys]
            self.notes.append(
                f"The keys of {names} are in {ours}, but box.env_file names {in_use}. This box gets the old file as "
                "it is. For other projects, add those lines to their box.env_file."
            )
        elif self.keys.changes():
            self.notes.append(f"The keys of {names} are now in {ours}, so that they are stored in no image.")
        return "" if "env_file" in self.personal.get("box", {}) else section(("box",), {"env_file": ours})

    @property
    def pins_versions(self) -> bool:
        return "pi" in tomllib.loads(self.text)


def _require_known(without: list[str], names: list[str]) -> None:
    if unknown := [name for name in without if name not in names]:
        near = difflib.get_close_matches(unknown[0], names, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The packages are: {', '.join(names) or 'none'}"
        raise BadInput("usage", f"The old set-up has no package {unknown[0]}.", hint, unchanged=True)
