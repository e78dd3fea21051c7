"""Streams a volume into a tar file."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO

from pibox.core.paths import BOX_HOME
from pibox.core.streams import blocks
from pibox.system.engine.objects import Mount
from pibox.targets.backups import archive, writing
from pibox.targets.container import writers
from pibox.targets.container.volume.helper import Helper
from pibox.targets.storage import Backup

log = logging.getLogger(__name__)
DATA = "/pibox-backup"  # where the helper has the data of services


def back_up(helper: Helper, file: Path, data: Mapping[str, str]) -> Backup:
    """Writes the backup, with each service's volume in `data`."""
    parts = {f"{archive.SERVICE_PART}{service}": volume for service, volume in data.items()}
    mounts = [Mount("volume", volume, f"{DATA}/{part}", read_only=True, no_copy=True) for part, volume in parts.items()]
    what = [rf"--transform=s,^\.,{archive.HOME_PART},S", ".", "-C", DATA, *parts] if parts else ["."]
    command = ["sh", "-c", writing.TAR, "sh", f"{BOX_HOME} {DATA}/{archive.SERVICE_PART}*", "-C", BOX_HOME, *what]
    doing = f"Backing up {', '.join(filter(None, [helper.volume, *data.values()]))}"

    def write(sink: IO[bytes]) -> tuple[int, bool]:
        """Returns the length, and whether a file changed while it was read."""
        sink.seek(0)
        sink.truncate()
        with replace(helper, mounts=mounts).running(command, fine=(0, writing.FILE_CHANGED)) as tar:
            assert tar.process.stdout
            length = writing.write(sink, blocks(tar.process.stdout, doing), 2 if parts else 1)
        return length, bool(tar.process.returncode)

    with writing.new_file(file) as sink:
        length, has_changed = write(sink)
        with writers.paused(helper.volume) if has_changed and helper.volume else nullcontext(False) as is_paused:
            if is_paused:
                log.info("A file changed while it was read, so the box is paused and the backup starts again")
                length, has_changed = write(sink)
    if has_changed:
        writing.warn_of_changed_files()
    return Backup(file, archive.HEADER_SIZE + length, tuple(data))
