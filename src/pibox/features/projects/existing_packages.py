"""The packages, loose extensions and settings of another pi, in the form that a config has."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.core.inputs import DEPTH_LIMIT
from pibox.project.config import catalog
from pibox.project.config.entries import Folder, name_for, parse_source
from pibox.project.config.layer import EARLIER
from pibox.project.config.schema import FILTERS
from pibox.project.config.values import holds_key, looks_secret
from pibox.project.lock.folder import LEFT_OUT, NATIVE_LINK, secret_in
from pibox.project.workspace import with_tilde
from pibox_entry import discovery
from pibox_entry.identity import PATH_SETTINGS, identity, local_path, source_of, switched_on
from pibox_entry.key_paths import leaves, with_value
from pibox_entry.record import NewerRecord, parse_record
from pibox_entry.transfer.mirror import IMPORTS_A_NEIGHBOUR
from pibox_entry.transfer.old_pi import OldPi, is_excluded
from pibox_entry.transfer.portable import SWITCHED_OFF, is_pattern, portable
from pibox_entry.transfer.survey import AGENT
from pibox_entry.urls import without_login
from pibox_ssh.host_files import is_private_key

SIZE_LIMIT, COUNT_LIMIT = 64 * 2**20, 20_000
LOGIN = re.compile(rb'"refresh(_token|Token)?"\s*:\s*"|"type"\s*:\s*"(api_key|oauth)"')
RESERVED = ("pi", "pibox", "node", "node_modules")
IMPORTS_FROM_ABOVE = re.compile(rb"""\b(from|import|require)[\s(]*["']\.\./""")
NATIVE_STORE = re.compile(r"/pibox/native[^/]*/store/")
RESOURCES = ("skills", "prompts", "themes")


class Copy(NamedTuple):
    content: bytes
    is_program: bool = False

    @property
    def holds_secret(self) -> bool:
        is_login = self.content.lstrip().startswith(b"{") and LOGIN.search(self.content)
        return bool(is_login) or is_private_key(self.content) or holds_key(self.content)

    def is_at(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == len(self.content) and path.read_bytes() == self.content


Copies = dict[Path, Copy]


def read_tree(top: Path, old: OldPi) -> Copies:
    """Reads a file or a folder, and follows links. The keys are relative to `top`. Raises ValueError past a limit."""
    found, room = Copies(), SIZE_LIMIT
    for path in _files(top, old, ()):
        if (room := room - path.stat().st_size) < 0 or len(found) >= COUNT_LIMIT:
            raise ValueError("is over the limit of 64 MiB or 20,000 files for a copy")
        found[path.relative_to(top)] = Copy(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def _files(path: Path, old: OldPi, above: tuple[str, ...]) -> Iterator[Path]:
    real = os.path.realpath(path)
    is_pibox_link = path.is_symlink() and NATIVE_LINK.search(os.readlink(path))
    if is_pibox_link or real in above or not old.may_read(real) or not os.access(real, os.R_OK):
        return
    if len(above) > DEPTH_LIMIT:
        raise ValueError(f"is over the limit of {DEPTH_LIMIT} levels of folders")
    if path.is_file():
        yield path
    elif path.is_dir():
        for name in sorted(name for name in os.listdir(path) if not LEFT_OUT.fullmatch(name)):
            yield from _files(path / name, old, (*above, real))


def folder_for(copies: Copies, wanted: Path) -> Path:
    """Returns `wanted` if it is free, or holds only some of these files already. Otherwise it takes another name."""
    while os.path.lexists(wanted):
        there = [path for path in wanted.rglob("*") if path.is_symlink() or not path.is_dir()]
        is_plain = wanted.is_dir() and not any(path.is_symlink() for path in (wanted, *there))
        if is_plain and all((copy := copies.get(path.relative_to(wanted))) and copy.is_at(path) for path in there):
            break
        wanted = wanted.with_name(f"{wanted.name}-2")
    return wanted


@contextmanager
def saved(copies: Copies) -> Iterator[list[Path]]:
    """Writes the files that do not exist yet, and yields them. They are deleted again if the block fails."""
    new = [path for path in copies if not os.path.lexists(path)]
    folders = {folder for path in new for folder in path.parents if not folder.exists()}
    try:
        for path in new:
            write_atomically(path, copies[path].content, 0o777 if copies[path].is_program else 0o666)
        yield new
    except BaseException:
        for path in [*new, *sorted(folders, reverse=True)]:
            with suppress(OSError):
                path.rmdir() if path in folders else path.unlink()
        raise


class ExistingPackage(NamedTuple):
    name: str
    source: str | Path
    keys: dict[str, Any]  # of its table, beside the source
    files: Copies  # if the config needs a copy of its own
    known_as: list[str]  # to the other pi: an item of its settings, or a path in its home


class ExistingPackages:
    def __init__(self, old: OldPi, settings: dict[str, Any], *, copying: bool) -> None:
        self.old, self.copying = old, copying
        self.found: list[ExistingPackage] = []
        self.notes: list[str] = []
        entries = settings.get("packages")
        self._add_entries(entries if isinstance(entries, list) else [])
        self._add_loose(texts_in(settings, "extensions"))

    def _add(self, source: str | Path, keys: dict[str, Any], files: Copies, known_as: list[str]) -> None:
        origin = parse_source(source) if isinstance(source, str) else Folder(str(source))
        entry = catalog.entry_for(origin)
        name = entry.name if entry else name_for(origin, keys.get("path"))
        while name in (*(each.name for each in self.found), *RESERVED):
            name += "-2"
        self.found.append(ExistingPackage(name, source, keys, files, known_as))

    def _add_entries(self, entries: list[Any]) -> None:
        seen = set()
        for index, entry in enumerate(entries):
            source, options = switched_on(source_of(entry) or ""), entry if isinstance(entry, dict) else {}
            kind, name = which = identity(source, self.old.places)
            filters = {each: options[each] for each in FILTERS if isinstance(options.get(each), list)}
            try:
                if not source or which in seen:
                    raise ValueError("is invalid, or repeats an earlier entry")
                seen.add(which)
                if self.old.is_switched_off({**options, "source": source}):
                    self.notes.append(f"Left out the package {without_login(source)}: {SWITCHED_OFF}.")
                elif kind == "local":
                    path = self._entry_path(source)
                    place = os.path.normpath(f"{AGENT}/{os.path.relpath(path, self.old.agent)}")
                    self._add_local(path, filters, [source, place], is_loose=False)
                else:
                    self._add(_remote_source(source.strip(), kind, name), filters, {}, [source])
            except ValueError as error:  # its source is not repeated, since it may hold a login
                self.notes.append(f"Left out packages[{index}], which {error}.")

    def _entry_path(self, source: str) -> Path:
        if not (path := self.old.find(source)):
            name = os.path.basename(source.rstrip("/"))
            offer = f". To get that package, run: pibox add {name}" if name in catalog.entries() else ""
            raise ValueError(f"names {source}, a path that does not exist{offer}")
        if NATIVE_LINK.search(path):
            raise ValueError(f"names {source}, a folder that pibox installed")
        return Path(path)

    def _add_local(self, path: Path, keys: dict[str, Any], known_as: list[str], *, is_loose: bool) -> None:
        """A single file is taken alone, unless it imports its neighbours or their dependencies."""
        source = path
        if path.is_file():
            path = path.resolve()
            has_dependencies = is_loose and "dependencies" in discovery.package_json(str(path.parent))
            needs_folder = has_dependencies or IMPORTS_A_NEIGHBOUR.search(discovery.read_small(str(path)))
            source, keys = path.parent if needs_folder else path, {"path": path.name, **keys}
        if Path.home().is_relative_to(source):
            raise ValueError(f"would copy your whole home directory from {source} into the image")
        if self.copying and (self._goes_with_the_old_pi(source) or (is_loose and source.is_file())):
            self._add(source, keys, self._copy_of(source, path), known_as)
            return
        try:
            secret = secret_in(source)
        except BadInput:
            secret = "over 512 MiB"
        if secret:
            raise ValueError(f"would copy {secret} from {source} into the image")
        self._add(source, keys, {}, known_as)

    def _copy_of(self, source: Path, entry: Path) -> Copies:
        files = read_tree(source, self.old)
        files = {Path(source.name): copy for copy in files.values()} if source.is_file() else files
        if secret := next((path for path, copy in files.items() if copy.holds_secret), None):
            raise ValueError(f"would copy {secret} into the image, and that file holds a key")
        starts = (file for file in discovery.extension_files(str(entry)) if Path(file).parent == source)
        if any(IMPORTS_FROM_ABOVE.search(discovery.read_small(file)) for file in starts):
            raise ValueError("imports a file from outside its folder")
        if not files:
            raise ValueError("has no file that can be read")
        self.notes += [f"Left out {self._shown(each)}, which may hold secrets." for each in source.glob(".env")]
        return files

    def _goes_with_the_old_pi(self, path: Path) -> bool:
        """Whether it is in the old ~/.pi, on a volume, or in the home directory of another machine."""
        folders = [self.old.agent, self.old.agent.removesuffix("/agent")]
        folders += [folder for folder in (self.old.home, self.old.within) if not Path.home().is_relative_to(folder)]
        return any(path.is_relative_to(each) or path.resolve().is_relative_to(Path(each).resolve()) for each in folders)

    def _add_loose(self, items: list[str]) -> None:
        """Adds the loose extensions. Those that link into one repository become one package."""
        repositories: dict[Path, dict[str, str]] = defaultdict(dict)
        own = Path(self.old.agent, "extensions").resolve()
        for real, known_as in self._loose(items).items():
            folder = real.parent
            if folder.name == "extensions" and folder != own and not (folder.parent / "settings.json").exists():
                repositories[folder.parent][re.sub(r"\.[jt]s$", "", real.name)] = known_as
            else:
                self._try(real, {"link": True} if real.is_file() else {}, [known_as])
        for repository, links in repositories.items():
            self._try(repository, {"link": list(links)}, list(links.values()))

    def _try(self, path: Path, keys: dict[str, Any], known_as: list[str]) -> None:
        try:
            self._add_local(path, keys, known_as, is_loose=True)
        except ValueError as error:
            self.notes.append(f"Left out {self._shown(path)}, which {error}.")

    def _shown(self, path: Path) -> str:
        return str(path.relative_to(self.old.agent)) if path.is_relative_to(self.old.agent) else with_tilde(path)

    def _loose(self, items: list[str]) -> dict[Path, str]:
        """Returns the real path of each loose extension that is switched on, with what the other pi calls it."""
        agent = self.old.agent
        with suppress(ValueError, NewerRecord):  # an extension that pibox switched off still counts
            ours = parse_record(discovery.read_small(self.old.places.record)).record.overrides
            items = [item for item in items if item not in ours]
        own = discovery.loose_extensions(f"{agent}/extensions")
        paths = {path: f"{AGENT}/extensions/{os.path.basename(path)}" for path in own}
        for item in (item for item in items if not is_pattern(item)):
            if not (named := self.old.find(item)):
                self.notes.append(f"Left out {item} in the setting extensions: it does not exist.")
            elif os.path.isfile(named) or discovery.entry_files(named):
                paths.setdefault(named, item)
            else:
                paths = dict.fromkeys(discovery.loose_extensions(named), item) | paths
        minus = [local_path(item[1:], self.old.places) + "/" for item in items if item[0] in "-!"]
        found: dict[Path, str] = {}
        for path, known_as in paths.items():
            files = [os.path.relpath(file, agent) for file in discovery.extension_files(path)]
            if any(each.startswith(f"{path}/") for each in minus) or all(is_excluded(each, items) for each in files):
                self.notes.append(f"Left out {self._shown(Path(path))}: {SWITCHED_OFF}.")
            elif self.old.may_read(path) and not NATIVE_STORE.search(os.path.realpath(path)):
                found.setdefault(Path(path).resolve(), known_as)
        return found


def _remote_source(source: str, kind: str, name: str) -> str:
    if kind == "git" and re.match(r"git:(\w+:(?!//)|[^./:]+/)", source):  # pi's short forms
        return f"git:{name}" + "".join(f"@{ref}" for ref in re.findall(r"[@#](.+)", source))
    return source


def config_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns the [settings] table, and a note for each value that it cannot have."""
    settings, reasons = portable(settings)
    settings.pop("packages", None)
    for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
        settings[key] = [item for item in texts_in(settings, key) if _applies_in_a_box(key, item)] or {}
    kept: dict[str, Any] = {}
    for path, value in leaves(settings):
        if reason := _reason_to_leave_out(path, value):
            reasons[f"the setting {'.'.join(path)}"] = reason
        elif value != {}:
            kept = with_value(kept, path, value)
    return kept, [f"Left out {what}: {why}." for what, why in reasons.items()]


def resource_paths(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns each further place of skills, prompts or themes, with the setting that names it."""
    return [(key, item) for key in RESOURCES for item in texts_in(settings, key) if not is_pattern(item)]


def texts_in(settings: dict[str, Any], key: str) -> list[str]:
    items = settings.get(key)
    return [item for item in items if isinstance(item, str) and item.strip()] if isinstance(items, list) else []


def _applies_in_a_box(key: str, item: str) -> bool:
    """Extensions become packages, so only the items for pi's own ones are still needed."""
    return "builtin:" in item or (key in RESOURCES and is_pattern(item) and not re.match(r"[!+-]?(/|~|\.\.)", item))


def _reason_to_leave_out(path: tuple[str, ...], value: Any) -> str | None:
    if value is None or value in (math.inf, -math.inf):
        return "TOML has no null" if value is None else "the number is too large"
    if looks_secret(path[-1], value) or (isinstance(value, str) and holds_key(value.encode(errors="replace"))):
        return "it looks like a secret, and [settings] is stored in the image"
    if isinstance(value, list) and EARLIER in value:
        return f'in a config, "{EARLIER}" in an array stands for the earlier layers'
    items = (
        leaves(value) if isinstance(value, dict) else (((), item) for item in value) if isinstance(value, list) else ()
    )
    return next(filter(None, (_reason_to_leave_out((*path, *keys), item) for keys, item in items)), None)
