"""Replaces everything on a volume, with a backup's files or with nothing. `pibox_entry.transfer.swap` moves them."""

import subprocess
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from pibox.core import effects, resources
from pibox.core.effects import Effect
from pibox.core.paths import BOX_HOME
from pibox.core.streams import blocks
from pibox.system.engine import docker_api, labels, owned
from pibox.system.engine.info import host_ids
from pibox.targets.backups import archive
from pibox.targets.container import guard
from pibox.targets.container.network import relay
from pibox.targets.container.services import containers as services
from pibox.targets.container.sharing import stop_others
from pibox.targets.container.volume.helper import PYTHON, Helper, VolumeOperation
from pibox.targets.storage import UNCHANGED
from pibox_entry.transfer.swap import STAGED

PREPARE = f"cd {BOX_HOME}; rm -rf {STAGED}; mkdir {STAGED}"
STAGE_NOTHING = f"{PREPARE}; chown --reference=. {STAGED}; chmod --reference=. {STAGED}"
UNPACK = f"""
{PREPARE}
tar -xf- -C {STAGED} --numeric-owner --same-owner --same-permissions ${{5:+"--transform=s,^$5,.,S" "$5"}}
cat >/dev/null
[ "$1" = "$3" ] || find {STAGED} -uid "$1" -execdir chown -h "$3" {{}} +
[ "$2" = "$4" ] || find {STAGED} -gid "$2" -execdir chgrp -h "$4" {{}} +
sync --file-system .
"""


def is_empty(helper: Helper) -> bool:
    return _run(helper, "is-empty") == "yes"


def _run(helper: Helper, command: str) -> str:
    source = (resources.ENTRY / "transfer/swap.py").read_text("utf-8")
    return helper.output([PYTHON, "-IS", "-c", source, BOX_HOME, command], writes=command != "is-empty")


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
        self._stage(self.volume, contents.home_part, contents.owner)
        for service, volume in self.data.items():
            self._stage(volume, f"{archive.SERVICE_PART}{service}", contents.owner if service in as_user else None)
        self._switch()

    def _stage(self, volume: str, part: str, owner: tuple[int, int] | None) -> None:
        command = ["sh", "-ec", UNPACK, "sh", *map(str, (*(owner or host_ids()), *host_ids())), part]
        unpack = replace(self.helper, volume=volume).running(command, writes=True, stdin=subprocess.PIPE)
        with archive.plain_bytes(Path(str(self.source))) as stream, unpack as tar:
            assert tar.process.stdin
            tar.process.stdin.writelines(blocks(stream, f"Restoring {volume}"))

    def _run_on_data(self, command: str) -> None:
        for volume in filter(docker_api.volume, self.data.values()):
            _run(replace(self.helper, volume=volume), command)

    def empty(self) -> None:
        self.helper.output(["sh", "-ec", STAGE_NOTHING], writes=True)
        self._switch()

    def _switch(self) -> None:
        self.record(step="switching")
        _run(self.helper, "switch")
        self._conclude()

    def _conclude(self) -> None:
        self._run_on_data("switch")
        if self.old_box:
            relay.remove(self.old_box, [relay.INNER])
            services.remove(self.old_box)
            owned.remove_container(labels.WORKSPACE, self.old_box)
            guard.remove_unused(self.old_box)
            effects.report(Effect("the box", "The old box was removed."))
        self.record(step="done")

    def settle(self) -> str:
        kept = f" Its old contents are in {self.backup}." if self.backup else ""
        if self.step == "switching":
            stop_others(self.volume, own=None, beside=None)
            services.stop(self.workspace)
        if self.step != "done" and not docker_api.volume(self.volume):
            if self.step == "switching":
                self._run_on_data("finish")
            self._run_on_data("clear")
            return f"The volume {self.volume} has been deleted since.{kept}"
        if self.step == "switching":
            if _run(self.helper, "finish") == "untouched":
                self.record(step="staging")
            else:
                self._conclude()
        if self.step == "staging":
            _run(self.helper, "clear")
            self._run_on_data("clear")
            return UNCHANGED + (" So is the data of the services." if self.data else "")
        data = f" So was the data of {', '.join(self.data)}." if self.data else ""
        return f"The home volume was {f'restored from {self.source}' if self.source else 'emptied'}.{kept}{data}"

    def needs_repeating(self) -> bool:
        """A second `recreate --fresh-home` must not offer a backup of the empty home as the way back."""
        return self.step == "done" and not self.source
