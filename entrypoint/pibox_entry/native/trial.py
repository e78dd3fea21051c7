"""A home in which a generation is probed before the switch. The user's own is only read."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import exact_json, settings_file
from ..converge import converge
from ..identity import PATH_SETTINGS, identity, source_of, switched_off, switched_on, with_source
from ..manifest import parse_manifest
from ..places import Places
from ..protocol import EntryError
from ..transfer.rehearsal import LEFT_OUT
from .layout import Layout, Moved, remove

SHARED = ("npm", "git", "bin")  # large, and pi does not write them offline


def trial_home(layout: Layout, generation: Path, like: Places | None) -> dict[str, Any]:
    """Creates a temporary home: empty, or with a copy of the settings and extensions in `like`."""
    home = layout.scratch / f"trial-{generation.name}"
    remove(home)
    places = Places(str(home), f"{home}/.pi/agent")
    os.makedirs(places.agent)
    moved = Moved(layout, generation)
    if like and os.path.isdir(like.agent):
        _copy(like, places, moved)
    report = converge(
        parse_manifest(moved.in_json((generation / "opt/pibox/manifest.json").read_text("utf-8"))), places
    )
    return {"generation": str(generation), "home": places.home, "agent": places.agent, "problems": report.problems}


def _copy(real: Places, copy: Places, moved: Moved) -> None:
    """Copies pi's folder. Links are followed, so that a write to the copy cannot reach the user's files."""
    for name in set(os.listdir(real.agent)) - set(LEFT_OUT):
        source, target = Path(real.agent, name), Path(copy.agent, name)
        if name in SHARED:
            target.symlink_to(source)
        elif name in ("extensions", "skills") and source.is_dir():
            target.mkdir()
            for item in source.iterdir():  # each keeps what it imports from beside its real file
                is_ours = item.is_symlink() and os.readlink(item).startswith(moved.old)
                (target / item.name).symlink_to(os.readlink(item).replace(moved.old, moved.new) if is_ours else item)
        elif source.is_dir():
            with suppress(shutil.Error):  # a socket or a loop of links, which decide nothing
                shutil.copytree(source, target, ignore_dangling_symlinks=True)
        elif source.is_file():
            shutil.copyfile(source, target)
    with suppress(EntryError):  # a file that pi cannot use is copied as it is, and verify names the fault
        settings = settings_file.parse(settings_file.read(real.settings), real.settings)
        for key in (key for key in PATH_SETTINGS if isinstance(settings.get(key), list)):
            settings[key] = [_from_anywhere(entry, real) for entry in settings[key]]
        Path(copy.settings).write_bytes(exact_json.encode(settings))
    for file in (file for file in map(Path, (copy.settings, copy.record)) if file.exists()):
        file.write_bytes(moved.in_json(file.read_bytes().decode("utf-8", "replace")).encode())


def _from_anywhere(entry: Any, real: Places) -> Any:
    """Returns the entry with an absolute path, if its path leads out of the agent folder."""
    written = source_of(entry) or ""
    kind, path = identity(source := switched_on(written), real)
    if kind != "local" or not source.strip().startswith(("~", "..")):
        return entry
    return with_source(entry, path if source == written else switched_off(path))
