"""What is mounted over parts of the workspace: git's folders, private ones, and the masks of hidden paths."""

from __future__ import annotations

import hashlib
import json
import logging
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import data_folder
from pibox.project.workspace import Workspace
from pibox.system.engine.objects import Mount
from pibox.system.machine import Machine
from pibox.targets.container.box import Box
from pibox.targets.container.mounts import git, spellings
from pibox_entry.guard.names import copies_of
from pibox_entry.mounts import mount_points
from pibox_entry.places import PRIVATE, RUN_FOLDER

if TYPE_CHECKING:  # the fast path imports this module, and must not wait for pydantic
    from pibox.project.approved import ApprovedProject

log = logging.getLogger(__name__)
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


class MountPlan(NamedTuple):
    workspace: Workspace
    repository: git.Repository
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
        """A gitignore for the hidden paths. Without it, `git add -A` in the box would stage them as empty files."""
        places = map(posixpath.split, self.hidden)
        copies = [f"{git.ignore_rule(up).rstrip('/')}/{each}" for up, name in places for each in copies_of(name)]
        return "\n".join([*map(git.ignore_rule, self.hidden), *copies])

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
            key = hashlib.sha256(path.encode()).hexdigest()[:8]
            volume = Mount("volume", f"{self.workspace.name}-private-{key}", f"{folder}/{path}", no_copy=True)
            mounts += [volume, volume._replace(target=f"{PRIVATE}/{key}")]  # the entrypoint gives the user the second
        return mounts

    def helper_mounts(self) -> list[Mount]:
        """Returns the same view for a helper. A private folder is masked, so that the helper needs no volume."""
        masked = self._replace(private={}, hidden=self.private | self.hidden)
        if masked.masked:
            make_empties(self.workspace)
        return masked.mounts()

    def read_only_mounts(self) -> list[Mount]:
        return [mount._replace(read_only=True) for mount in self.helper_mounts()]


def make_empties(workspace: Workspace) -> str:
    script = 'umask 022; mkdir -p "$0/folder" && : >"$0/file"'
    workspace.machine.run(["sh", "-c", script, _empties(workspace)], timeout=60)
    return _empties(workspace)


def _empties(workspace: Workspace) -> str:
    """Returns the folder with the empty masks.

    /dev/null would break `git stash`, and Podman fills a tmpfs with the files that it covers.
    """
    return str((workspace.remote.data if workspace.remote else data_folder()) / "empty")


def plan_mounts(project: ApprovedProject, *, prepare: bool = False) -> MountPlan:
    """Works out the mounts inside the workspace. With `prepare`, it first creates the folders that they need."""
    workspace, private, hidden = project.workspace, project.config.box.private, project.hidden
    there, folder = project.machine, str(workspace.folder)
    if workspace.is_run:
        return MountPlan(workspace, git.NO_REPOSITORY, {}, {})
    for path in private if prepare else ():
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
    others = spellings.of_files(project.machine, folder, [path for path, kind in masks.items() if kind == "file"])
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


def masks_of(box: Box) -> list[str]:
    """A label has them, because an engine may report any name for a mount's source. On WSL 2 it is a hash."""
    return list(json.loads(box.label("hidden") or "[]"))


def nearest_to(box: Box, folder: Path) -> Path:
    """Returns `folder`, or the private or hidden folder above it if the box does not have it."""
    volumes = [mount.target for mount in box.mounts if mount.type == "volume"]
    cover = next((up for up in folder.parents if str(up) in (*volumes, *masks_of(box))), None)
    if not cover or not box.as_user.run("test", "-d", str(folder), check=False).status:
        return folder
    log.warning("The box has no %s, so this starts in %s.", folder, cover)
    return cover


def warn_of_unhidden_paths(box: Box) -> None:
    masks = masks_of(box)
    for path in missing_mounts(box) if masks else ():
        if path in masks and box.engine.machine.real_path(path):
            log.warning(
                "%s is no longer hidden: it was replaced, which removed the mount that hid it. The agent may have read "
                "it, so rotate its secrets. `%s` hides it again.",
                path,
                advise("recreate"),
            )


def nested_mounts(box: Box, folder: Path | None = None) -> list[str]:
    """Returns the paths inside the workspace at which the container was given a mount."""
    return [mount.target for mount in box.mounts if mount.target.startswith(f"{folder or box.label('workspace')}/")]


def missing_mounts(box: Box, folder: Path | None = None) -> list[str]:
    """Returns the mounts that the box has lost. A mount is lost when its path is deleted or replaced on the host."""
    return without_mount(box, nested_mounts(box, folder)) if box.running else []


def without_mount(box: Box, paths: list[str]) -> list[str]:
    """Returns the paths at which a box that runs has no mount now. The guard may have added some."""
    if not paths:
        return []
    table = b""
    if not box.engine.machine.host:
        with suppress(OSError):
            table = Path(f"/proc/{box.pid}/mountinfo").read_bytes()
    if box.id.encode() not in table:  # the engine is on another machine, or in a virtual one
        table = box.engine.run("exec", box.id, "cat", "/proc/self/mountinfo").stdout
    mounted = mount_points(table)
    missing = [path for path in paths if path not in mounted]
    # On a disk that ignores case, the table has a folder as it was last spelled.
    pairs = [spellings.Alias(path, each) for path in missing for each in mounted if spellings.look_alike(path, each)]
    respelled = {alias.path for alias in spellings.same_in(box.engine.exec_in(box.id), pairs)}
    return [path for path in missing if path not in respelled]
