"""Replaces everything on a volume, with a backup's files or with nothing. `pibox_entry.transfer.swap` moves them."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from pibox.core import effects, resources
from pibox.core.effects import Effect
from pibox.core.paths import BOX_HOME
from pibox.system.engine import docker_api, labels, owned
from pibox.system.engine.info import host_ids
from pibox.targets.container.network import relay
from pibox.targets.container.sharing import stop_others
from pibox.targets.container.volume import archive
from pibox.targets.container.volume.helper import PYTHON, Helper, VolumeOperation, blocks
from pibox_entry.transfer.swap import STAGED

PREPARE = f"cd {BOX_HOME}; rm -rf {STAGED}; mkdir {STAGED}"
STAGE_NOTHING = f"{PREPARE}; chown --reference=. {STAGED}; chmod --reference=. {STAGED}"
UNPACK = f"""
{PREPARE}
tar -xf- -C {STAGED} --numeric-owner --same-owner --same-permissions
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

    The volume itself is kept, with its driver's options.
    """

    kind = "swap-home"

    backup: str | None  # the file with the volume's old contents, unless it was empty
    source: str | None = None  # the backup to restore. Without one, the volume is emptied
    old_box: str | None = None  # a container that is removed with the old contents
    step: str = "staging"  # then "switching", and then "done"

    def restore(self, contents: archive.Contents) -> None:
        """The files of the backup's user become this user's, and other owners are kept."""
        ids = [str(number) for number in (*(contents.owner or host_ids()), *host_ids())]
        unpack = self.helper.running(["sh", "-ec", UNPACK, "sh", *ids], writes=True, stdin=subprocess.PIPE)
        with archive.plain_bytes(Path(str(self.source))) as stream, unpack as tar:
            assert tar.process.stdin
            tar.process.stdin.writelines(blocks(stream, f"Restoring {self.volume}"))
        self._switch()

    def empty(self) -> None:
        self.helper.output(["sh", "-ec", STAGE_NOTHING], writes=True)
        self._switch()

    def _switch(self) -> None:
        self.record(step="switching")
        _run(self.helper, "switch")
        self._conclude()

    def _conclude(self) -> None:
        if self.old_box:
            relay.remove(self.old_box, [relay.INNER])
            owned.remove_container(labels.WORKSPACE, self.old_box)
            effects.report(Effect("the box", "The old box was removed."))
        self.record(step="done")

    def settle(self) -> str:
        kept = f" Its old contents are in {self.backup}." if self.backup else ""
        if self.step != "done" and not docker_api.volume(self.volume):
            return f"The volume {self.volume} has been deleted since.{kept}"
        if self.step == "switching":
            stop_others(self.volume, own=None, beside=None)
            if _run(self.helper, "finish") == "untouched":
                self.record(step="staging")
            else:
                self._conclude()
        if self.step == "staging":
            _run(self.helper, "clear")
            return "The home volume is unchanged."
        return f"The home volume was {f'restored from {self.source}' if self.source else 'emptied'}.{kept}"

    def needs_repeating(self) -> bool:
        """A second `recreate --fresh-home` must not offer a backup of the empty home as the way back."""
        return self.step == "done" and not self.source
