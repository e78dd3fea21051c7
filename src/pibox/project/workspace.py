"""The workspace: the one host folder that a box may write."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.advice import Selection
from pibox.core.errors import BadInput
from pibox.core.paths import BOX_HOME, cache_folder, config_folder, data_folder, state_folder, user_path
from pibox.project import last_use
from pibox.system import machine as machines
from pibox.system.engine import Engine, engine_on
from pibox.system.machine import Machine

CONFIG_NAME = "pibox.toml"
LOCAL_NAME = "pibox.local.toml"
BOX_NAME = r"[a-z0-9][a-z0-9_-]{0,39}"
RUN_PREFIX = "run."
# In the box, a mount on one of these, or on a folder above one, would cover what pibox installs.
INSTALLED = (
    *(BOX_HOME, "/opt/pi", "/opt/pibox", "/var/cache/pibox", "/tmp/jiti", "/etc/passwd", "/etc/profile.d"),
    *("/bin", "/lib", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/dev/shm", "/proc", "/sys"),
)


class RemotePaths(NamedTuple):
    """A host, and the paths on it that correspond to the workspace."""

    host: str
    machine: Machine
    folder: Path
    folder_id: str
    home: Path
    data: Path  # pibox's own


class Cluster(NamedTuple):
    """An approved [clusters.NAME] table. The schema describes each field."""

    name: str
    context: str
    namespace: str
    image: str
    box: str  # the key `name`
    platform: str
    pull_secret: str
    storage: str
    storage_class: str
    start_timeout: int


class Worktree(NamedTuple):
    folder: Path
    folder_id: str


class Workspace(NamedTuple):
    root: Path  # on this machine, with the config and the lock
    config_file: Path | None
    remote: RemotePaths | None = None
    box: str | None = None  # the name given with --box
    worktree: Worktree | None = None  # set if that box has its own git worktree
    native: bool = False  # whether the command works on a native install, and not on a container
    displaced: Path | None = None  # set if the pibox.toml in `root` is gone: what would be the workspace without it
    cluster: Cluster | None = None  # set if the command works on a pod

    @property
    def machine(self) -> Machine:
        return self.remote.machine if self.remote else machines.HERE

    @property
    def engine(self) -> Engine:
        """For a cluster, this is the local engine that builds the image."""
        return engine_on(self.machine)

    @property
    def selection(self) -> Selection:
        """The flags that lead a command here."""
        host, cluster = self.remote.host if self.remote else None, self.cluster.name if self.cluster else None
        return Selection(self.native and not host, host, self.box, cluster)

    def require_cluster(self) -> Cluster:
        assert self.cluster
        return self.cluster

    def for_box(self, box: str) -> "Workspace":
        if self.native:
            raise BadInput("usage", "--box names a container, and a native install has none.")
        if not re.fullmatch(BOX_NAME, box):
            raise BadInput("usage", "A box's name is up to 40 of a-z, 0-9, _ and -, and starts with a letter or digit.")
        named = self._replace(box=box)
        found = self.machine.identify(str(named.worktree_place))
        return named._replace(worktree=Worktree(Path(found[0]), found[1]) if found else None)

    def box_behind(self, container: str) -> "Workspace | None":
        """Returns the named box or the run that has this container's name, if it is one of this workspace's."""
        box = self._replace(box=container.removeprefix(f"pibox-{slug_of(self.main_folder)}-").rpartition("-")[0])
        return box if box.box and box.name == container else None

    def for_run(self, name: str) -> "Workspace":
        """The dot keeps a run's box apart from every box that --box can name."""
        return self._replace(box=f"{RUN_PREFIX}{name}", worktree=None)

    @property
    def is_run(self) -> bool:
        return (self.box or "").startswith(RUN_PREFIX)

    @property
    def worktree_place(self) -> Path:
        """Where this box's worktree goes. It is outside the workspace, so that no other box sees it."""
        return (self.remote.data if self.remote else data_folder()) / "worktrees" / self.name

    @property
    def main_folder(self) -> Path:
        return self.remote.folder if self.remote else self.root

    @property
    def folder(self) -> Path:
        """The folder in which pi works."""
        return self.worktree.folder if self.worktree else self.main_folder

    @property
    def name(self) -> str:
        """The container's name. It is readable in `docker ps`, and unique to the path."""
        return _name_of(self.main_folder, self.box)

    @property
    def volume(self) -> str:
        """The default home volume, which all boxes of the workspace share."""
        return f"{_name_of(self.main_folder)}-home"

    @property
    def folder_id(self) -> str:
        """The folder's inode. A mount keeps the old folder when a new clone takes its path."""
        elsewhere = self.worktree or self.remote
        return elsewhere.folder_id if elsewhere else str(self.root.stat().st_ino)

    @property
    def config_is_lost(self) -> bool:
        return self.displaced is not None

    @property
    def has_usual_config(self) -> bool:
        return self.config_file == self.root / CONFIG_NAME

    @property
    def lock_file(self) -> Path:
        return self.root / "pibox.lock"

    @property
    def own_lock_file(self) -> Path:
        return self.state / "pibox.lock"

    @property
    def layer_files(self) -> dict[str, Path]:
        """The config files, which need not exist. A later one overrides an earlier one."""
        project = self.config_file or self.root / CONFIG_NAME
        return {"personal": config_folder() / CONFIG_NAME, "project": project, "local": self.root / LOCAL_NAME}

    @property
    def state(self) -> Path:
        return state_folder() / "workspaces" / _name_of(self.root)

    @property
    def approvals_file(self) -> Path:
        return self.state / "approved.json"

    @property
    def folder_id_file(self) -> Path:
        """It is written after the project's first start on this machine's engine."""
        return self.state / "folder-id"

    @property
    def box_state(self) -> Path:
        if self.cluster:
            return self.cluster_state(self.cluster.name)
        of_machine = self.state / "hosts" / self.remote.host if self.remote else self.state
        return of_machine / "boxes" / self.box if self.box else of_machine

    def cluster_state(self, name: str) -> Path:
        return self.state / "clusters" / name

    def spelled(self, path: Path, layer: str) -> str:
        """Returns the path as it should be written in that layer's config file."""
        if layer == "personal" or not path.is_relative_to(self.root):
            return with_tilde(path)
        return f"./{path.relative_to(self.root)}".removesuffix("/.")

    def holds(self, path: Path) -> bool:
        return inputs.real_path(path).is_relative_to(self.root)

    def agent_can_change(self, path: Path) -> bool:
        """Whether a path leads into the workspace, or through it. A link there counts, wherever it leads now."""
        steps = [whole := path.absolute(), *(whole.parents if ".." not in whole.parts else ())]
        return path.is_relative_to(self.root) or any(map(self.holds, steps))


def with_tilde(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def slug_of(folder: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:24].strip("-") or "box"


def _name_of(folder: Path, box: str | None = None) -> str:
    digest = hashlib.sha256(os.fsencode(f"{folder}\0{box}" if box else folder)).hexdigest()[:10]
    return "-".join(filter(None, ["pibox", slug_of(folder), box, digest]))


def find_workspace() -> Workspace:
    if named := os.environ.get("PIBOX_CONFIG"):
        file = user_path(named).absolute()
        if not file.is_file():
            raise BadInput("config-missing", f"PIBOX_CONFIG names {file}, which is not a file.", "Correct or unset it.")
        return checked(Workspace(file.parent.resolve(), file.parent.resolve() / file.name))
    upward = [Path.cwd(), *Path.cwd().parents]
    configured = next((folder for folder in upward if os.path.lexists(folder / CONFIG_NAME)), None)
    root = configured or next((folder for folder in upward if (folder / ".git").exists()), upward[0])
    # Otherwise an agent could delete pibox.toml, and the next box would lack its tools and its seal.
    for folder in upward[: upward.index(configured)] if configured else upward:
        if last_use.read(Workspace(folder, None)).had_config:
            return checked(Workspace(folder, None, displaced=root))
    return checked(Workspace(root, root / CONFIG_NAME if configured else None))


def placeholder_workspace() -> Workspace:
    """Returns a workspace for commands that need none, such as `init --personal`."""
    return Workspace(state_folder() / "nowhere", None)


def workspace_or_placeholder() -> Workspace:
    try:
        return find_workspace()
    except BadInput as error:
        if error.code != "workspace-refused":
            raise
        return placeholder_workspace()


def covered_by(mount: str | Path) -> str | None:
    """Returns a path of pibox's that a mount at this path in the box would hide."""
    return next((path for path in INSTALLED if PurePosixPath(path).is_relative_to(mount)), None)


def checked(workspace: Workspace) -> Workspace:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]|\s$", str(workspace.root)):
        message = f"{str(workspace.root)!a} has a control character, a trailing space, or bytes that are not UTF-8."
        raise BadInput("workspace-refused", message, "Docker cannot mount such a path. Rename the folder.")
    private = {"your home directory": Path.home(), "pibox's approvals": state_folder(), "pibox's cache": cache_folder()}
    held = [f"{what} ({path})" for what, path in private.items() if workspace.holds(path)]
    if not held and (installed := covered_by(workspace.root)):
        held = [f"the path of the box's own {installed}"]
    if held:
        raise BadInput(
            "workspace-refused",
            f"{workspace.root} cannot be a workspace, because it contains {held[0]}.",
            f"Run pibox in a project's folder, or put a {CONFIG_NAME} there.",
            unchanged=True,
        )
    return workspace
