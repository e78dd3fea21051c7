"""Makes all that pibox holds for a project follow its folder to a new path.

Names come from the path, and an engine cannot rename a volume. So each volume is copied, and only then deleted.
"""

import json
import logging
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pibox.core.files import write_atomically
from pibox.core.paths import BOX_HOME, data_folder
from pibox.core.process import heartbeat
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.engine import labels, owned
from pibox.system.engine.objects import Mount, Volume
from pibox.system.exec import LONG
from pibox.targets.container import keeper
from pibox.targets.container.helper import Helper, VolumeOperation
from pibox.targets.container.lookup import boxes_of
from pibox.targets.container.replacement import remove_box
from pibox_entry.transfer.paths import PathMap

log = logging.getLogger(__name__)
KINDS = (labels.WORKSPACE, labels.SNAPSHOTS, labels.PRIVATE, labels.SERVICE_DATA, labels.SPENDING, labels.RUN)
COPY = "/pibox-copy"
# The state that only describes containers, which do not follow.
LEFT = re.compile(r".*(?<!^pibox)\.lock|lock|up-cache\.json|dropped-mounts|folder-id")


@dataclass
class Relocation(VolumeOperation):
    """`volume` is the home at the new path. Until everything has been copied, the old volumes are the real ones."""

    kind, subject = "relocate", "the project's data"

    old: str
    new: str
    renamed: dict[str, str]  # the new name of each box and volume
    copies: dict[str, str] = field(default_factory=dict)  # the label of each old volume
    is_copied: bool = False

    @property
    def pairs(self) -> list[list[str]]:
        worktrees = data_folder() / "worktrees"
        places = [[str(worktrees / old), str(worktrees / new)] for old, new in self.renamed.items()]
        return [[self.old, self.new], *places]

    @property
    def paths_and_names(self) -> PathMap:
        return PathMap([*self.pairs, *map(list, self.renamed.items())])

    def copy(self, volume: Volume) -> None:
        name, moved = self.renamed[volume.name], self.paths_and_names
        label = self.copies[volume.name]
        owned.create_volume(self.on, label, name, moved(volume.labels[label]), moved.everywhere(volume.labels))
        helper = Helper(self.on, self.image, volume.name, [Mount("volume", name, COPY, no_copy=True)]).reading
        with heartbeat(lambda: f"Copying {volume.name}"):
            helper.run("cp", "--archive", f"{BOX_HOME}/.", COPY, timeout=LONG)
        if label == labels.SNAPSHOTS:
            store = COPY + keeper.STORE.removeprefix(keeper.FOLDER)
            helper.call("store.relocate", timeout=LONG, folder=store, pairs=self.pairs)

    def finish_or_roll_back(self) -> str:
        if not self.is_copied:
            for name, label in self.copies.items():
                owned.remove_volume(self.on, label, self.renamed[name])
            return f"The project's data still belongs to {self.old}."
        if self.on.api.volume(self.volume):
            self.helper.writing.call("transfer.relocate", timeout=LONG, pairs=self.pairs)
        old, new = Workspace(Path(self.old), None), Workspace(Path(self.new), None)
        for name in self.renamed:
            self._move_worktree(name, new)
        transcripts = data_folder() / "transcripts"
        _move_files(transcripts / old.state.name, transcripts / new.state.name, None)
        _move_files(old.state, new.state, self.paths_and_names)
        for name, label in self.copies.items():
            owned.remove_volume(self.on, label, name)
        return f"The project's data has followed it from {self.old}."

    def _move_worktree(self, name: str, project: Workspace) -> None:
        """A worktree and its repository each name the other. git would follow whatever the agent has written there."""
        old, new = (data_folder() / "worktrees" / each for each in (name, self.renamed[name]))
        if old.is_dir() and not new.exists():
            old.rename(new)
        if new.is_dir() and (own := project.root / ".git/worktrees" / name).is_dir() and project.holds(own):
            write_atomically(new / ".git", f"gitdir: {own}\n".encode(), 0o644)
            write_atomically(own / "gitdir", f"{new}/.git\n".encode(), 0o644)


def _move_files(old: Path, new: Path, moved: PathMap | None) -> None:
    """With `moved`, it is a state folder, whose records get the new paths and names."""
    for file in [each for each in old.rglob("*") if each.is_file() and not (moved and LEFT.fullmatch(each.name))]:
        place = new / file.relative_to(old)
        place.parent.mkdir(parents=True, exist_ok=True)
        if moved and file.suffix == ".json":
            with suppress(ValueError):  # a damaged record is moved as it is
                write_atomically(place, json.dumps(moved.everywhere(json.loads(file.read_bytes()))).encode())
                continue
        file.replace(place)
    shutil.rmtree(old, ignore_errors=True)


def _box_of(old: Workspace, name: str) -> Workspace | None:
    """Returns the box whose name a volume's or a worktree's begins with."""
    starts = (name[: found.end()] for found in re.finditer(r"-[0-9a-f]{10}(?=-|$)", name))
    return next(filter(None, (old if start == old.name else old.box_behind(start) for start in starts)), None)


def relocate(old: Workspace, project: ApprovedProject) -> None:
    """Ends whatever runs in the old boxes. The caller holds the mutex of the new one."""
    engine, new, image = project.engine, project.workspace._replace(box=None, worktree=None), tools_image(project)
    for box in {None, *(each.label("box") or None for each in boxes_of(old))}:
        remove_box(old._replace(box=box))
    # A home that something else has created is copied too. Without pibox's label, it is not deleted.
    home = {labels.WORKSPACE: str(old.root)}
    found = (Volume(name, home | marks if name == old.volume else marks) for name, marks in engine.api.volumes())
    volumes = [each for each in found if {*KINDS} & {*each.labels} and _box_of(old, each.name)]
    renamed = {old.name: new.name}
    for name in (*(each.name for each in volumes), *(each.name for each in data_folder().glob("worktrees/*"))):
        if owner := _box_of(old, name):
            own = new._replace(box=owner.box).name
            renamed |= {owner.name: own, name: own + name.removeprefix(owner.name)}
    volumes = [each for each in volumes if not engine.api.volume(renamed[each.name])]  # nothing is overwritten
    copies = {each.name: next(kind for kind in KINDS if kind in each.labels) for each in volumes}
    log.info("Moving the project's data from %s", old.root)
    operation = Relocation(new.name, project.volume, image, str(old.root), str(new.root), renamed, copies)
    with operation.running(engine):
        for volume in volumes:
            operation.copy(volume)
        operation.record(is_copied=True)
