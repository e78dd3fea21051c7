"""`down --volume`: deletes a box together with its volumes."""

from dataclasses import dataclass, field

from pibox.core import effects
from pibox.core.effects import Effect
from pibox.system.engine import labels, owned
from pibox.targets.container import guard
from pibox.targets.container.lookup import end_snapshot_helpers
from pibox.targets.container.network import relay, spending
from pibox.targets.container.volume import private
from pibox.targets.container.volume.helper import VolumeOperation


@dataclass
class Deletion(VolumeOperation):
    """A later command never deletes the home volume, because someone may have written to it since the backup."""

    kind = "delete-volumes"

    backup: str | None
    private_volumes: list[str]
    is_due: bool = False  # the box is gone, and the volumes are next
    data_volumes: list[str] = field(default_factory=list)  # of the services. They go only after the home volume
    spending_volumes: list[str] = field(default_factory=list)

    def settle(self) -> str:
        if not owned.container(self.on, labels.WORKSPACE, self.workspace):
            effects.report(Effect("the box", "The box was removed."))
            guard.remove_unused(self.on, self.workspace)
            relay.remove(self.on, self.workspace)
        if self.is_due and not self._is_abandoned:
            end_snapshot_helpers(self.on, self.volume)
            owned.remove_volume(self.on, labels.WORKSPACE, self.volume)
        if not self.is_due or owned.has_volume(self.on, labels.WORKSPACE, self.volume):
            data = ", the data of the services" if self.data_volumes else ""
            return f"The home volume{data} and the private folders are kept."
        if not (self._is_abandoned and self.on.api.volume(self.volume)):  # a home without pibox's label stays in use
            for name in self.data_volumes:
                owned.remove_volume(self.on, labels.SERVICE_DATA, name)
        private.remove_unused(self.on, self.private_volumes)
        spending.remove(self.on, self.spending_volumes)
        return "The volumes were deleted." + (f" The home is in {self.backup}." if self.backup else "")
