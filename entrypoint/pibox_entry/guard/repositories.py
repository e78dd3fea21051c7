"""Looks at a repository as the host's git would, and sets aside what the agent may have put there for it to run."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from ..writing import UNDO_DRAFT
from . import aside, config_text, rules
from .aside import SUFFIX, Change
from .config_text import Setting
from .finder import is_git_folder
from .state import State

GROWTH_LIMIT = 128 * 2**10  # of a config at one time. More could not be read in the time that there is
INCLUDE_LIMIT, LINK_LIMIT = 100, 40


class Config(NamedTuple):
    content: bytes
    settings: list[Setting]
    notable: list[Setting]  # those that need a look each time: the risky ones, and those that lead to other files
    remotes: set[str]  # the names of the remotes that have an address


class Look:
    """One look at one repository, and what it found."""

    def __init__(self, is_users: Callable[[], bool]) -> None:
        self.is_users = is_users  # whether everything that has changed since the last look is the user's
        self.folder = ""  # the git folder
        self.depends_on: list[str] = []  # files, and folders with a slash at their end
        self.leads_to: list[str] = []  # other repositories
        self.waiting: list[Change] = []  # the settings that are aside
        self.taken_out: list[Change] = []  # by this look
        self.was_disturbed = False  # a file changed in the middle of it


class Repositories:
    def __init__(self, roots: Collection[str], state: State) -> None:
        self.roots, self.state = roots, state
        self._configs: dict[str, Config] = {}

    def look_at(self, path: str, look: Look) -> None:
        """`path` is a `.git` of any kind, or a git folder."""
        if not (place := self._followed(path, look)):
            return
        if not os.path.isdir(place):
            self._pointer(place, os.path.dirname(path), look)
        elif os.path.basename(path) == ".git" or is_git_folder(place):
            self._git_folder(place, look)
        if look.folder and os.path.basename(path) == ".git":
            self._remotes_without_address(os.path.dirname(path), look)

    def look_at_config(self, file: str, look: Look) -> None:
        waiting, count = [file], 0
        while waiting and (count := count + 1) <= INCLUDE_LIMIT:
            name = waiting.pop()
            included = (each.value for each in self._config(name, look) if _is_include(each))
            waiting += [os.path.join(os.path.dirname(name), each) for each in included if not each.startswith("~")]

    def _pointer(self, file: str, tree: str, look: Look) -> None:
        look.depends_on.append(file)
        text = os.fsdecode(aside.read(file, 2**20) or b"")
        if not text.startswith("gitdir: "):
            return
        target = self._followed(
            os.path.join(tree, text.removeprefix("gitdir: ").rstrip("\r\n").partition("\0")[0]), look
        )
        if not target:  # the host may find anything there, such as a link back into the workspace
            self._file(file, look)
        elif is_git_folder(target):
            self._git_folder(target, look)
        else:
            look.depends_on.append(f"{target}/")

    def _git_folder(self, folder: str, look: Look) -> None:
        look.folder = folder
        look.depends_on.append(pointer := f"{folder}/commondir")
        above, common = os.path.dirname(folder), os.path.dirname(os.path.dirname(folder))
        if aside.read(pointer) != b"../..\n" or above != f"{common}/worktrees" or not self._is_inside(common):
            self._file(pointer, look)
        elif is_git_folder(common):
            look.leads_to.append(common)
        else:  # to git, the folder that worktrees share needs no HEAD
            self._settings_in(common, look)
        self._settings_in(folder, look)

    def _settings_in(self, folder: str, look: Look) -> None:
        self.look_at_config(f"{folder}/config.worktree", look)
        self.look_at_config(f"{folder}/config", look)
        for kind in ("hooks", "remotes", "branches"):  # the last two are old ways to give a remote an address
            if (place := self._followed(f"{folder}/{kind}", look)) and os.path.isdir(place):
                look.depends_on.append(f"{place}/")
                # git runs no hook of these names. An undo that is writing one needs its draft to stay where it is.
                harmless = (".sample", SUFFIX, *([UNDO_DRAFT] if kind == "hooks" else []))
                for file in (f"{place}/{name}" for name in os.listdir(place) if not name.endswith(harmless)):
                    if not rules.LFS_HOOK.fullmatch(aside.read(file, 1000) or b""):
                        self._file(file, look)

    def _remotes_without_address(self, tree: str, look: Look) -> None:
        config = self._configs.get(f"{look.folder}/config", Config(b"", [], [], set()))
        names = {"origin", *(each.value for each in config.notable if rules.NAMES_A_REMOTE.fullmatch(each.key))}
        for name in filter(rules.is_plain_name, names - config.remotes):
            places = (f"{tree}/{name}{end}" for end in ("", ".git", "/.git", ".git/.git"))
            look.leads_to += [
                each for each in places if each.endswith("/.git") or os.path.islink(each) or is_git_folder(each)
            ]

    def _config(self, name: str, look: Look) -> list[Setting]:
        """Returns the notable settings that stay."""
        file = self._followed(name, look)
        old = self._configs.get(file or name)
        if not file:
            if old and not os.path.lexists(name) and os.path.isdir(os.path.dirname(name)):  # a link had taken its place
                aside.rewrite(name, None, old.content)
            return []
        if not os.path.lexists(file):
            return []
        config = old if old and old.content == aside.read(file) else self._read(file, old, look)
        if not config:
            return []
        unwanted = [
            each for each in config.notable if not each.is_aside and not self._may_stay(file, each, config, look)
        ]
        if unwanted:
            self._take_out(file, config, unwanted, old, look)
            return []
        self._configs[file] = config
        look.waiting += [Change(file, *each[:2]) for each in config.notable if each.is_aside]
        return [each for each in config.notable if not each.is_aside]

    def _read(self, file: str, old: Config | None, look: Look) -> Config | None:
        """A file that is too large or is no config is accepted as a whole, or not at all."""
        content = aside.read(file)
        is_small = content is not None and len(content) <= len(old.content if old else b"") + GROWTH_LIMIT
        if not (config := _parsed(content) if is_small else None):
            if not self._file(file, look):
                if old:
                    aside.rewrite(file, None, old.content)
                return None
            if config := _parsed(content):
                self.state.accepted |= {Change(file, *each[:2]).digest for each in config.notable if not each.is_aside}
        if config:  # another box's guard may know better whose it was
            self.state.accepted -= {Change(file, *each[:2]).digest for each in config.notable if each.is_aside}
        return config

    def _take_out(self, file: str, config: Config, unwanted: list[Setting], old: Config | None, look: Look) -> None:
        text = config_text.set_aside(
            os.fsdecode(config.content), config.settings, unwanted, old.settings if old else []
        )
        changes, content = [Change(file, *each[:2]) for each in unwanted], os.fsencode(text)
        self.state.give_to_the_box(look.folder, changes)
        try:
            look.was_disturbed = not aside.rewrite(file, config.content, content)
        except OSError:  # on a full disk, only a rename still works
            self._file(file, look)
            return
        if not look.was_disturbed:
            look.taken_out += changes
            self._configs[file] = _parsed(content) or config

    def _may_stay(self, file: str, setting: Setting, config: Config, look: Look) -> bool:
        key, value = setting[:2]
        if key == "core.worktree":
            tree = self._followed(os.path.join(look.folder or "/", value), None)
            if tree and not f"{tree}/".startswith(f"{look.folder}/") and "/.git/" not in f"{tree}/".casefold():
                return True
        elif not (rules.runs_a_program(key, value) or rules.names_a_local_repository(key, value, config.remotes)):
            return True
        return self._accepts(Change(file, key, value), look)

    def _file(self, file: str, look: Look) -> bool:
        """Returns whether the file may stay. If not, it has been moved aside."""
        with suppress(FileNotFoundError):
            if self._accepts(change := Change(file, "", aside.describe(file)), look):
                return True
            aside.move_aside(file)
            look.taken_out.append(change)
        return False

    def _accepts(self, change: Change, look: Look) -> bool:
        if (digest := change.digest) in self.state.accepted or digest in self.state.approved():
            return True
        if _is_read_only(change.file) or look.is_users():
            self.state.accepted.add(digest)
            return True
        return False

    def _followed(self, path: str, look: Look | None) -> str | None:
        """Returns the real path, or None if that leaves the folders that the box can write.

        Only a link of the user's is followed. Without a `look`, no link is.
        """
        here, names, links = "", path.split("/")[::-1], 0
        while names:
            if (name := names.pop()) in ("", ".", ".."):
                here = here.rpartition("/")[0] if name == ".." else here
                continue
            step = f"{here}/{name}"
            if any(f"{root}/".startswith(f"{step}/") for root in self.roots):
                here = step
            elif not self._is_inside(step):
                return None
            elif not os.path.islink(step):
                here = step
            elif look and self._file(step, look) and (links := links + 1) <= LINK_LIMIT:
                look.depends_on.append(step)
                target = os.readlink(step)
                here, names = "" if target.startswith("/") else here, names + target.split("/")[::-1]
            else:
                return None
        if look:
            look.depends_on.append(here)
        return here if self._is_inside(here) else None

    def _is_inside(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{root}/") for root in self.roots)


def _parsed(content: bytes | None) -> Config | None:
    if content is None or (settings := config_text.parse(os.fsdecode(content))) is None:
        return None
    addresses = (each.key for each in settings if each.key.startswith("remote.") and not each.is_aside)
    remotes = {key[7:-4] for key in addresses if key.endswith(".url") and not key.startswith("remote./")}
    notable = [each for each in settings if not each.is_aside and rules.is_notable(each.key, each.value, remotes)]
    notable += config_text.waiting(os.fsdecode(content), settings)
    return Config(content, settings, notable, remotes)


def _is_include(setting: Setting) -> bool:
    """Whatever its condition is, because the agent can change the branch and the remotes."""
    return setting.key.startswith(("include.", "includeif.")) and setting.key.endswith(".path")


def _is_read_only(file: str) -> bool:
    """The guard has the box's read-only mounts, and loses one when the box does. Another spelling may get around it."""
    return any(map(_is_on_a_read_only_mount, [os.path.dirname(file), *([] if os.path.islink(file) else [file])]))


def _is_on_a_read_only_mount(path: str) -> bool:
    above, name = os.path.split(path)
    places = [*filter(os.path.exists, [path, f"{above}/{name.swapcase()}"])]
    return bool(places) and all(os.statvfs(each).f_flag & os.ST_RDONLY for each in places)
