"""Where pibox keeps things: its folders on this machine, and its paths in a box."""

import os
from pathlib import Path

from pibox.core import inputs

BOX_HOME, POD_WORKSPACE = "/home/developer", "/workspace"
# Programs in a box.
ENTER, PYTHON = "/opt/pibox/bin/enter", "/usr/bin/python3"
SIGNAL, SUSPENDABLE = "/opt/pibox/bin/signal", "/opt/pibox/bin/suspendable"
CHECKPOINTS_EXTENSION = "/run/pibox/relay/checkpoints.mjs"  # the keeper puts it there


def user_path(text: str) -> Path:
    """Expands `~` as a shell does: `~x.tar` is a file's name, unless there is such a user. pathlib would raise."""
    return Path(os.path.expanduser(text))


def _xdg(variable: str, default: str) -> Path:
    folder = inputs.variable(variable) or ""
    home = Path(inputs.variable("HOME") or Path.home())
    return (Path(folder) if os.path.isabs(folder) else home / default) / "pibox"


def state_folder() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state")


def config_folder() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def data_folder() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def cache_folder() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def has_native_install() -> bool:
    return any(data_folder().glob("native*/install.json"))
