"""Empties and fills a volume."""

import subprocess
from pathlib import Path

from pibox.core.paths import BOX_HOME
from pibox.system.engine.info import host_ids
from pibox.targets.container.volume import archive
from pibox.targets.container.volume.helper import Helper, blocks

STAGE = ".pibox-restoring"
# The backup is first unpacked into a subfolder, so a full disk or a broken stream leaves the old files in place.
UNPACK = f"""
cd {BOX_HOME}
rm -rf {STAGE}
mkdir {STAGE}
tar -xf- -C {STAGE} --numeric-owner --same-owner --same-permissions || {{ rm -rf {STAGE}; exit 2; }}
cat >/dev/null
rm -rf {STAGE}/{STAGE}
[ "$1" = "$3" ] || find {STAGE} -uid "$1" -exec chown -h "$3" {{}} +
[ "$2" = "$4" ] || find {STAGE} -gid "$2" -exec chgrp -h "$4" {{}} +
"""
SWITCH = f"""
cd {BOX_HOME}
find . -mindepth 1 -maxdepth 1 ! -name {STAGE} -exec rm -rf -- {{}} +
find {STAGE} -mindepth 1 -maxdepth 1 -exec mv -t . -- {{}} +
chown --reference={STAGE} .
chmod --reference={STAGE} .
rmdir {STAGE}
"""


def is_empty(helper: Helper) -> bool:
    return not helper.output(
        ["find", BOX_HOME, "-mindepth", "1", "-maxdepth", "1", "!", "-name", STAGE, "-print", "-quit"]
    )


def empty(helper: Helper) -> None:
    """Deletes the volume's files. The volume itself is kept, with its driver's options."""
    helper.output(["find", BOX_HOME, "-mindepth", "1", "-delete"], writes=True)


def fill(helper: Helper, file: Path, contents: archive.Contents) -> None:
    """Restores a backup. The files of the backup's user become this user's, and other owners are kept."""
    ids = [str(number) for number in (*(contents.owner or host_ids()), *host_ids())]
    unpack = helper.running(["sh", "-ec", UNPACK, "sh", *ids], writes=True, stdin=subprocess.PIPE)
    with archive.plain_bytes(file) as stream, unpack as tar:
        assert tar.process.stdin
        tar.process.stdin.writelines(blocks(stream, f"Restoring {helper.volume}"))
    helper.output(["sh", "-ec", SWITCH], writes=True)
