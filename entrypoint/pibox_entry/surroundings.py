"""What the host tells a container through its environment: git's settings, and the seal."""

from __future__ import annotations

import fcntl
import json
import os
from typing import Any

from . import git_files
from .places import Places
from .ready import FOLDER, NOTE
from .report import Report

RELAY = "/run/pibox/relay"
BOX_NOTE, POD_NOTE = "/opt/pibox/note/SKILL.md", "/opt/pibox/pod-note.md"


def sealed_providers() -> list[str]:
    return list(_seal().get("providers", ()))


def _seal() -> dict[str, Any]:
    return dict(json.loads(os.environ.get("PIBOX_SEAL") or "{}"))


def write_note() -> None:
    os.makedirs(NOTE, exist_ok=True)
    with open(POD_NOTE if os.environ.get("PIBOX_POD") else BOX_NOTE, "rb") as note:
        text = note.read()
    with open(f"{NOTE}/SKILL.md", "wb") as file:
        file.write(text + b"\n")


def lay_out() -> None:
    """Writes files that the system's git and ssh configs include, so the user's own configs take priority."""
    files = {}
    if mirror := os.environ.get("PIBOX_CARGO_MIRROR"):
        files["cargo.toml"] = f'source.crates-io.replace-with = "mirror"\nsource.mirror.registry = {json.dumps(mirror)}'
    if "proxy_port" in (seal := _seal()):
        through = f"socat - PROXY:127.0.0.1:%h:%p,proxyport={seal['proxy_port']}"
        files["ssh-seal"] = f"Match !host localhost,127.0.0.1,::1\n  ProxyCommand {through}"
    write_note()
    git_files.write(os.environ)
    for name, text in files.items():
        with open(f"{FOLDER}/{name}", "wb") as file:
            file.write(os.fsencode(text) + b"\n")
    if seal and os.path.isdir(RELAY):  # the first process inherits this lock, and the gateway ends when it is free
        descriptor = os.open(RELAY, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.set_inheritable(descriptor, True)


def converge_seal(places: Places, *, dry_run: bool = False, undo: bool = False) -> Report:
    wanted, logins = ({}, {}) if undo else (_seal().get("providers", {}), _seal().get("logins", {}))
    if not (wanted or logins) and not os.path.exists(f"{places.ours}/seal.json"):
        return Report.empty()
    from .models import converge_models  # most boxes have no use for it

    return converge_models(places, wanted, logins, dry_run=dry_run)
