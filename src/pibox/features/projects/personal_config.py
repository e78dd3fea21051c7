"""Adds what the personal config lacks of the old set-up. It is written only once pi has loaded that."""

import difflib
import os
import re
import shutil
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibox.command.mutex import machine_box_mutex, pins_mutex
from pibox.core import effects, files, process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import user_path
from pibox.features.packages.editing import expectation, trying_packages
from pibox.features.projects import existing_packages
from pibox.features.projects.existing_packages import Copies, ExistingPackage, ExistingPackages, config_settings
from pibox.features.projects.existing_pi import config_text, package_table, read_settings
from pibox.features.projects.home_files import HomeFiles, KeysFile
from pibox.project import file_changes, trust
from pibox.project.approved import ApprovedProject
from pibox.project.config import catalog
from pibox.project.config.editing import Edit, section, with_additions
from pibox.project.config.entries import Folder, Npm, identity, parse_source
from pibox.project.config.layer import merged
from pibox.project.config.schema import Package
from pibox.project.pinning import LockOptions
from pibox.project.trust import own_changes
from pibox.project.trust.own_changes import Edited
from pibox.project.workspace import Workspace, with_tilde
from pibox_entry import discovery
from pibox_entry.key_paths import ABSENT, leaves, value_at, with_value
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.survey import AGENT

VERSION = re.compile(r"(\d{1,6})\.(\d{1,6})\.(\d{1,6})(-[\w.]{1,40})?", re.ASCII)
OLDEST = (0, 74, 0)  # the first under its present name on npm
UNCHANGED = "Your personal config is unchanged."
REMEDY = "Fix the package, or add --without NAME to leave it behind."
PINNED = "The config keeps the versions that you had. To move on, remove a version there, and run: pibox upgrade"


def pi_version(old: OldPi, settings: dict[str, Any], workspace: Workspace) -> tuple[str | None, list[str]]:
    """Returns the version to keep, or else a note. pi records in its settings the newest one that it has run as."""
    own_agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    installed = _version_on_path(workspace) if os.path.realpath(old.agent) == os.path.realpath(own_agent) else None
    if not (found := installed or VERSION.fullmatch(str(settings.get("lastChangelogVersion")))):
        return None, ["pibox could not tell which version of pi you had. To choose one, set pi.version."]
    if tuple(map(int, found.groups()[:3])) < OLDEST:
        return None, [f"You had pi {found[0]}, which is too old for pibox to install, so the box gets a newer one."]
    return found[0], []


def _version_on_path(workspace: Workspace) -> re.Match[str] | None:
    program = shutil.which("pi")
    if not program or workspace.agent_can_change(Path(program)):
        return None
    with files.scratch_folder("pi") as folder, suppress(OSError, StepFailed):
        env = {**os.environ, "PI_CODING_AGENT_DIR": str(folder), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        done = process.run([program, "--version"], timeout=60, env=env, cwd=folder)
        return VERSION.fullmatch(done.text or done.stderr_tail)
    return None


def with_installed_version(source: str, old: OldPi) -> str:
    """The newest version of a package may not work with the pi that the user keeps."""
    origin = parse_source(source)
    if not isinstance(origin, Npm) or origin.range != "latest" or not (folder := old.installed(source)):
        return source
    version = str(discovery.package_json(folder).get("version"))
    return f"npm:{origin.name}@{version}" if VERSION.fullmatch(version) else source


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
        version, notes = pi_version(self.old, settings, self.project.workspace)
        given = [layer for layer in self.project.layers if "version" in layer.content.get("pi", {})]
        chosen = self.project.config.pi.version
        if not given:
            self.notes += notes
        elif version and version != chosen:
            self.notes.append(f"You had pi {version}, but {with_tilde(given[-1].file)} asks for {chosen}.")
        return (
            section(("pi",), {"version": version}) if version and "version" not in self.personal.get("pi", {}) else ""
        )

    def _add_package(self, found: ExistingPackage) -> None:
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
                found = found._replace(source=with_installed_version(found.source, self.old))
            self.names.append(name)
            table = package_table(found._replace(name=name), self.project.workspace, "personal", self.copies)
            self.packages[name] = table

    def _name_for(self, found: ExistingPackage) -> str:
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

    def _is_same(self, found: ExistingPackage, package: Package) -> bool:
        if package.path != found.keys.get("path"):
            return False
        if isinstance(origin := package.origin, Folder):
            return self.project.host_path(origin.path).resolve() == Path(found.source).resolve()
        return isinstance(found.source, str) and identity(origin) == identity(parse_source(found.source))

    def _note_difference(self, name: str, found: ExistingPackage, source: str) -> None:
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
        with existing_packages.saved(additions.copies) as copied, trying_packages(UNCHANGED, REMEDY):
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
        edits, move = [*keys, *edit.changes(text)], own_changes.of_edit(before, after)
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
        edits, move = edit.changes(text), own_changes.of_edit(before, after)
        file_changes.commit(workspace, [*edits, *own_changes.approval_changes(workspace, move)])
    notes = [
        f'This project has its own box.pass_env, which replaces yours. To get {name} here too, add "..." to it.'
        for name in names
        if name not in after.config.box.pass_env
    ]
    return Edited([edit.file] if edits else [], {}, move.differences, notes)
