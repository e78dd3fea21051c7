"""What `backup`, `restore` and `down` ask of a box, whether it is a container or a pod."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.targets.box.backup import Backup


class Restored(NamedTuple):
    volume: str
    members: int
    previous: Backup | None
    services: tuple[str, ...]  # whose data was restored
    has_workspace: bool = False


class Removed(NamedTuple):
    box: str | None  # its name, if there was one
    deleted: Sequence[str] = ()  # the volumes
    home: str = ""  # the volume, if it is kept
    kept: Mapping[str, str] = {}  # other volumes, by what they hold
    has_private_folders: bool = False
    backup: Backup | None = None
    failure: StepFailed | None = None  # the box is gone, but a service had to be killed


class Storage(Protocol):
    """Whatever changes a box or its volumes holds the box's mutex."""

    def home(self, project: ApprovedProject) -> str:
        """Returns the name of the home volume."""

    def backup_needs_mutex(self, project: ApprovedProject) -> bool:
        """Whether a backup may stop or start something."""

    def back_up(self, project: ApprovedProject, to: str | None) -> Backup: ...

    def restore(self, project: ApprovedProject, file: Path, *, replacing: bool) -> Restored:
        """Leaves the box stopped. What is replaced is backed up first."""

    def work(self) -> list[str]:
        """Returns the commands that someone runs in the box."""

    def remove_box(self, project: ApprovedProject, *, with_private: bool) -> Removed: ...

    def remove_with_volumes(self, project: ApprovedProject) -> Removed:
        """Backs the volumes up first."""

    def has_snapshots(self) -> bool: ...
