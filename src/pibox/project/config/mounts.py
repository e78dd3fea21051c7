"""An entry of box.mounts."""

import posixpath
import re
from dataclasses import dataclass

from pibox.core.paths import BOX_HOME
from pibox.project.workspace import covered_by

VOLUME_NAME = r"[a-zA-Z0-9][a-zA-Z0-9_.-]+"


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool

    @property
    def is_volume(self) -> bool:
        return re.fullmatch(VOLUME_NAME, self.source) is not None


def parse_mount(text: str) -> Mount:
    match = re.fullmatch(r"(.+?):(~?/[^:]*)(?::(ro|rw))?", text)
    if not match:
        raise ValueError("must be SOURCE:/path/in/the/box, optionally followed by :ro or :rw")
    target = "/" + posixpath.normpath(re.sub("^~", BOX_HOME, match[2])).lstrip("/")
    if covered := covered_by(target):
        raise ValueError(f"would be mounted over the box's own {covered}")
    return Mount(match[1], target, match[3] == "ro")
