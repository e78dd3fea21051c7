"""What is mounted over parts of the workspace: git's folders, private ones, and the masks of hidden paths.

A disk may take several spellings for one name, as a Mac's does. A mount over a file covers only one spelling, so each
gets its own. Whether a mount over a folder covers them all depends on the engine, so pibox tries that in the box.
"""

from __future__ import annotations

import hashlib
import logging
import posixpath
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from pibox.core import inputs
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import data_folder
from pibox.project.private_paths import is_pattern, matching
from pibox.project.workspace import Workspace
from pibox.system.engine.objects import Mount
from pibox.system.exec import Exec
from pibox.system.machine import Machine
from pibox.targets.box import git
from pibox_entry.guard.names import copies_of, spellings_of
from pibox_entry.places import PRIVATE, RUN_FOLDER

if TYPE_CHECKING:
    from pibox.project.approved import ApprovedProject

log = logging.getLogger(__name__)

PRIVATE_LIMIT = 300  # folders that patterns match. Each is a volume
# Prints a line for each pair of paths. The real spelling is used last, since the mount table shows the last one.
COMPARE = """
while [ $# -gt 0 ]; do
    if [ -w "$2" ]; then access=writable; else access=read-only; fi
    if [ ! -L "$2" ] && [ "$2" -ef "$1" ]; then echo "same $access"; else echo different; fi
    shift 2
done
"""
# The engine would make a missing folder as root, and follow a link.
MAKE = 'cd "$1" && shift && for name; do [ ! -L "$name" ] && mkdir -p -- "$name" && cd "./$name" || exit; done'
KINDS = """
cd "$1" && shift || exit 0
for path; do
    up=$path
    while [ ! -L "./$up" ] && [ "${up%/*}" != "$up" ]; do up=${up%/*}; done
    if [ -L "./$up" ]; then echo link
    elif [ -d "./$path" ]; then echo folder
    elif [ -e "./$path" ]; then echo file
    else echo absent; fi
done
"""


class Alias(NamedTuple):
    path: str
    spelling: str


def other_spellings(path: str) -> list[str]:
    """Returns the path with one of its names in the other letter case, or in another Unicode form."""
    names, found = path.split("/"), []
    for index, name in enumerate(names):
        others = (name.swapcase(), unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        found += ["/".join([*names[:index], other, *names[index + 1 :]]) for other in others if other != name]
    return found


def look_alike(one: str, other: str) -> bool:
    return unicodedata.normalize("NFC", one).casefold() == unicodedata.normalize("NFC", other).casefold()


def aliases(machine: Machine, folder: str, paths: Sequence[str]) -> list[Alias]:
    """Returns the other spellings under which the disk finds these paths. Only the part below `folder` is varied."""
    candidates = [
        Alias(path, f"{folder}/{other}") for path in paths for other in other_spellings(path.removeprefix(f"{folder}/"))
    ]
    return [alias for alias, verdict in _compare(Exec(machine), candidates) if verdict != "different"]


def spellings_of_files(machine: Machine, folder: str, files: Sequence[str]) -> list[str]:
    """Returns the other spellings of each file's own name, if the disk takes them and there are not too many."""
    places = {path: posixpath.split(path) for path in files}
    swapped = {path: posixpath.join(up, name.swapcase()) for path, (up, name) in places.items()}
    candidates = [Alias(f"{folder}/{path}", f"{folder}/{other}") for path, other in swapped.items() if other != path]
    aliased = [
        alias.path.removeprefix(f"{folder}/")
        for alias, verdict in _compare(Exec(machine), candidates)
        if verdict != "different"
    ]
    found = (posixpath.join(places[path][0], each) for path in aliased for each in spellings_of(places[path][1]) or ())
    return [path for path in found if path not in files]


def same_in(container: Exec, candidates: Sequence[Alias]) -> list[Alias]:
    """Returns the spellings that, in the container, lead to the same file as their path."""
    return [alias for alias, verdict in _compare(container, candidates) if verdict != "different"]


def bypassing_mounts(container: Exec, candidates: Sequence[Alias]) -> list[Alias]:
    """Returns the spellings that, in the container, lead around the read-only mount at their path."""
    return [alias for alias, verdict in _compare(container, candidates) if verdict != "same read-only"]


def _compare(place: Exec, candidates: Sequence[Alias]) -> list[tuple[Alias, str]]:
    if not candidates:
        return []
    words = [word for alias in candidates for word in alias]
    done = place.run("/bin/sh", "-c", COMPARE, "sh", *words, timeout=60, check=False)
    if done.status:
        raise StepFailed("os", f"Could not check whether the disk of {candidates[0].path} ignores letter case.")
    return list(zip(candidates, done.stdout.decode().splitlines(), strict=True))


class MountPlan(NamedTuple):
    workspace: Workspace
    repository: git.GitMounts
    private: dict[str, str]  # what is at each path: a folder, a file, a link, or it is absent
    hidden: dict[str, str]
    spellings: Sequence[str] = ()  # the other paths under which a disk that ignores case finds the hidden files

    @property
    def fingerprint(self) -> str:
        """Leaves out the hooks of Git LFS, which a running box can be told of."""
        found = self.repository
        return inputs.digest_of(
            found.mounts, found.own, found.common, found.settings, self.private, self.hidden, self.spellings
        )

    @property
    def masked(self) -> list[str]:
        return [f"{self.workspace.folder}/{path}" for path, kind in self.hidden.items() if kind != "absent"]

    def hidden_of_kind(self, kind: str) -> list[str]:
        return [f"{self.workspace.folder}/{path}" for path, each in self.hidden.items() if each == kind]

    @property
    def absent(self) -> list[str]:
        """The hidden paths that do not exist. In a worktree that is normal, so there are none."""
        return [path for path, kind in self.hidden.items() if kind == "absent" and not self.workspace.worktree]

    @property
    def notes(self) -> list[str]:
        return [
            *self.repository.notes,
            *(f"{path} does not exist. It will be hidden once it does." for path in self.absent),
        ]

    @property
    def git_excludes(self) -> str:
        """A gitignore for the hidden and private paths. `git add -A` would stage a hidden file as an empty one."""
        places = map(posixpath.split, self.hidden)
        copies = [f"{git.ignore_rule(up).rstrip('/')}/{each}" for up, name in places for each in copies_of(name)]
        return "\n".join([*map(git.ignore_rule, [*self.hidden, *self.private]), *copies])

    def with_masks(self, masks: Sequence[str]) -> MountPlan:
        """Adds the paths that a busy box still hides, although the config no longer does."""
        kept = (path.removeprefix(f"{self.workspace.folder}/") for path in masks)
        return self._replace(hidden=self.hidden | {path: "file" for path in kept if path not in self.hidden})

    def mounts(self) -> list[Mount]:
        """Returns the workspace as a container may see it. No container gets the workspace in any other way."""
        folder = str(self.workspace.folder)
        if self.workspace.is_run:  # it sees nothing of the user's folder. Its clone is at the same path
            clone, state = (f"{self.workspace.name}-{kind}" for kind in ("clone", "state"))
            return [Mount("volume", clone, folder, no_copy=True), Mount("volume", state, RUN_FOLDER, no_copy=True)]
        masks = {path: kind for path, kind in self.hidden.items() if kind != "absent"}
        # Each folder above a mask is a mount too. Otherwise the box could rename it, and read it after the next start.
        parents = sorted({str(folder / up) for path in masks for up in PurePosixPath(path).parents} | {folder})
        mounts = list(dict.fromkeys([*(Mount("bind", path, path) for path in parents), *self.repository.mounts]))
        for path, kind in (masks | dict.fromkeys(self.spellings, "file")).items():
            mounts.append(Mount("bind", f"{_empties(self.workspace)}/{kind}", f"{folder}/{path}", read_only=True))
        for path in self.private:
            volume = Mount("volume", private_volume(self.workspace, path), f"{folder}/{path}", no_copy=True)
            # The entrypoint gives the user the second.
            mounts += [volume, volume._replace(target=f"{PRIVATE}/{volume.source[-8:]}")]
        return mounts

    def helper_mounts(self) -> list[Mount]:
        """Returns the same view for a helper. A private folder is masked, so that the helper needs no volume."""
        masked = self._replace(private={}, hidden=self.private | self.hidden)
        if masked.masked:
            make_empties(self.workspace)
        return masked.mounts()

    def read_only_mounts(self) -> list[Mount]:
        return [mount._replace(read_only=True) for mount in self.helper_mounts()]


def private_volume(workspace: Workspace, path: str) -> str:
    return f"{workspace.name}-private-{hashlib.sha256(path.encode()).hexdigest()[:8]}"


def make_empties(workspace: Workspace) -> str:
    script = 'umask 022; mkdir -p "$0/folder" && : >"$0/file"'
    workspace.machine.run(["sh", "-c", script, _empties(workspace)], timeout=60)
    return _empties(workspace)


def _empties(workspace: Workspace) -> str:
    """Returns the folder with the empty masks.

    /dev/null would break `git stash`, and Podman fills a tmpfs with the files that it covers.
    """
    return str((workspace.remote.data if workspace.remote else data_folder()) / "empty")


def private_folders(workspace: Workspace, entries: Sequence[str], hidden: Sequence[str]) -> list[str]:
    """Expands the patterns. They pass over what cannot be private, such as a test's node_modules that git tracks."""
    there, folder = workspace.machine, str(workspace.folder)
    found = [entry for entry in entries if not is_pattern(entry)]
    if not (patterns := list(filter(is_pattern, entries))):
        return found
    matched = inputs.read_on(there, matching, folder, patterns)
    if len(matched) > PRIVATE_LIMIT:
        message = f"box.private matches {len(matched)} folders, which is over the limit of {PRIVATE_LIMIT}."
        raise BadInput("config", message, 'Use narrower patterns, such as "packages/*/node_modules".', unchanged=True)
    tracked = git.tracked(workspace, matched, ignore_failure=True) if matched else []
    taken = {*found, *hidden}
    holding = {str(up) for path in (*taken, *tracked) for up in PurePosixPath(path).parents}
    for path, kind in sorted(_kinds(there, folder, matched).items(), key=lambda each: len(each[0])):
        is_inside = not taken.isdisjoint(map(str, [path, *PurePosixPath(path).parents]))
        if kind in ("folder", "absent") and not is_inside and path not in holding:
            found.append(path)
            taken.add(path)
    return found


def plan_mounts(project: ApprovedProject, *, prepare: bool = False) -> MountPlan:
    """Works out the mounts inside the workspace. With `prepare`, it first creates the folders that they need."""
    workspace, hidden = project.workspace, project.hidden
    there, folder = project.machine, str(workspace.folder)
    if workspace.is_run:
        return MountPlan(workspace, git.NO_REPOSITORY, {}, {})
    private = private_folders(workspace, project.config.box.private, hidden)
    for path in (path for path, kind in _kinds(there, folder, private if prepare else []).items() if kind == "absent"):
        there.run(["sh", "-c", MAKE, "sh", folder, *path.split("/")], timeout=60, check=False)
    if prepare and hidden:
        make_empties(workspace)
    kinds = inputs.read_on(project.machine, _kinds, folder, [*private, *hidden])
    for path in private:
        if kinds[path] not in (("folder",) if prepare else ("folder", "absent")):
            message = f"box.private names {folder}/{path}, which is a file or a link, or cannot be created."
            raise BadInput("config", message, "Name a plain folder.", unchanged=True)
    for path in hidden:
        if kinds[path] == "link":
            message = f"{folder}/{path} cannot be hidden, because its path has a link that the agent could change."
            raise BadInput("config", message, "In box.hide, name the real path.", unchanged=True)
    repository = git.look(workspace, prepare=prepare)
    # A .git file can name a git folder in a hidden or private folder. A mount there would uncover it.
    covered = tuple(f"{folder}/{path}/" for path in kinds)
    visible = [mount for mount in repository.mounts if not f"{mount.target}/".startswith(covered)]
    repository = repository._replace(mounts=visible)
    masks = {path: kinds[path] for path in hidden}
    others = spellings_of_files(project.machine, folder, [path for path, kind in masks.items() if kind == "file"])
    return MountPlan(workspace, repository, {path: kinds[path] for path in private}, masks, others)


def plan_without_config(workspace: Workspace, git_folder: str | None, left_out: list[str]) -> MountPlan:
    """Returns the mounts for a helper that must also work after the agent has destroyed the config and the repository.

    `git_folder` is where the repository was, and the paths in `left_out` are masked.
    """
    there, folder = workspace.machine, str(workspace.folder)
    mounts = []
    if git_folder and not git_folder.startswith(f"{folder}/"):
        there.run(["sh", "-c", MAKE, "sh", "/", *git_folder.split("/")[1:]], timeout=60, check=False)
        if (there.identify(git_folder) or ("",))[0] != git_folder:
            raise StepFailed("git", f"{git_folder} is no longer a plain folder.", "Move what is there out of the way.")
        mounts = [Mount("bind", git_folder, git_folder)]
    kinds = _kinds(workspace.machine, folder, [path.removeprefix(f"{folder}/") for path in left_out])
    if masks := {path: kind for path, kind in kinds.items() if kind in ("file", "folder")}:
        make_empties(workspace)
    return MountPlan(workspace, git.NO_REPOSITORY._replace(mounts=mounts), {}, masks)


def _kinds(there: Machine, folder: str, paths: list[str]) -> dict[str, str]:
    words = there.run(["sh", "-c", KINDS, "sh", folder, *paths], timeout=60).text.split() if paths else []
    return dict.fromkeys(paths, "absent") | dict(zip(paths, words, strict=False))
