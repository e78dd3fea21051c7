"""Replaces everything on a volume, with a backup's files or with nothing."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from pibox.core import effects
from pibox.core.effects import Effect
from pibox.core.paths import BOX_HOME
from pibox.system.engine import labels, owned
from pibox.system.exec import Exec
from pibox.targets.backups import archive, transfer
from pibox.targets.container import guard
from pibox.targets.container.network import relay
from pibox.targets.container.services import containers as services
from pibox.targets.container.sharing import stop_others
from pibox.targets.container.volume.helper import VolumeOperation
from pibox.targets.storage import UNCHANGED


@dataclass
class HomeSwap(VolumeOperation):
    """The new files are staged beside the old ones first, so a full disk or a broken stream loses nothing.

    The volume itself is kept, with its driver's options. The data of services is staged too before anything is
    switched, and follows the home directory: once that has begun to switch, every volume does.
    """

    kind = "swap-home"

    backup: str | None  # the file with the volume's old contents, unless it was empty
    source: str | None = None  # the backup to restore. Without one, the volume is emptied
    old_box: str | None = None  # a container that is removed with the old contents
    step: str = "staging"  # then "switching", and then "done"
    data: dict[str, str] = field(default_factory=dict)  # the volume of each service in `source`

    def restore(self, contents: archive.Contents, as_user: Collection[str] = ()) -> None:
        """The files of the backup's user become this user's, in the home and for the services in `as_user`."""
        owners = dict.fromkeys([BOX_HOME, *map(transfer.service_folder, as_user)], self.on.ids)
        transfer.stage(self._volumes, Path(str(self.source)), contents, transfer.Parts(contents.services), owners)
        self._switch()

    def empty(self) -> None:
        transfer.stage_empty_home(self._volumes)
        self._switch()

    @property
    def _volumes(self) -> Exec:
        """Leaves out those that have been deleted since, which a helper would create again."""
        data = {service: volume for service, volume in self.data.items() if self.on.api.volume(volume)}
        return replace(self.helper, volume=self.volume if self.on.api.volume(self.volume) else None, data=data).writing

    @property
    def _folders(self) -> list[str]:
        return transfer.Parts(list(self.data)).folders

    def _switch(self) -> None:
        self.record(step="switching")
        transfer.finish_or_roll_back(self._volumes, self._folders, is_committed=True)
        if self.old_box:
            relay.remove(self.on, self.old_box, [relay.INNER])
            services.remove(self.on, self.old_box)
            owned.remove_container(self.on, labels.WORKSPACE, self.old_box)
            guard.remove_unused(self.on, self.old_box)
            effects.report(Effect("the box", "The old box was removed."))
        self.record(step="done")

    def settle(self) -> str:
        kept = f" Its old contents are in {self.backup}." if self.backup else ""
        if self.step == "switching":
            stop_others(self.on, self.volume, own=None, beside=None)
            services.stop(self.on, self.workspace)
        if self.step != "done" and not self.on.api.volume(self.volume):
            self._settle_data_alone()
            return f"The volume {self.volume} has been deleted since.{kept}"
        if self.step == "switching" and transfer.untouched(self._volumes, [BOX_HOME]):
            self.record(step="staging")
        if self.step == "switching":
            self._switch()
        if self.step == "staging":
            transfer.finish_or_roll_back(self._volumes, self._folders, is_committed=False)
            return UNCHANGED + (" So is the data of the services." if self.data else "")
        data = f" So was the data of {', '.join(self.data)}." if self.data else ""
        return f"The home volume was {f'restored from {self.source}' if self.source else 'emptied'}.{kept}{data}"

    def _settle_data_alone(self) -> None:
        """Each service keeps its old data, unless its own switch has begun."""
        if self.data:
            transfer.finish_or_roll_back(
                self._volumes, transfer.untouched(self._volumes, self._folders), is_committed=False
            )
            transfer.finish_or_roll_back(self._volumes, self._folders, is_committed=True)

    def needs_repeating(self) -> bool:
        """A second `recreate --fresh-home` must not offer a backup of the empty home as the way back."""
        return self.step == "done" and not self.source
