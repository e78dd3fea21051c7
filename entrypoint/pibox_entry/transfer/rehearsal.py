"""Copies what decides pi's start into another folder: settings, extensions, packages and what they lead to."""

from __future__ import annotations

import os
import shutil

from .. import settings_file
from ..identity import PATH_SETTINGS, local_path, source_of, switched_on
from ..places import OAUTH_FILES, Places
from ..protocol import EntryError

# Transcripts are large and decide nothing. Logins must not be refreshed by a copy.
LEFT_OUT = ("sessions", "auth.json", *OAUTH_FILES, "settings.json.lock")


def copy_for_rehearsal(places: Places, destination: str) -> None:
    if not os.path.realpath(places.agent).startswith(f"{places.home}/"):
        raise EntryError(f"{places.agent} is outside the home volume, so pibox cannot make a copy of it.")
    pending, done = [f"{places.home}/.pi", places.agent, f"{places.home}/.agents", *_named_in_settings(places)], set()
    left_out = {f"{agent}/{name}" for agent in (places.agent, os.path.realpath(places.agent)) for name in LEFT_OUT}
    while pending:
        path = pending.pop()
        if path in done or path in left_out or not path.startswith(f"{places.home}/") or not os.path.lexists(path):
            continue
        done.add(path)
        parent, name = os.path.split(path)
        if os.path.realpath(parent) != parent:  # a link on the way: copy that, and come to this by its real path
            pending += [_first_link(parent), os.path.join(os.path.realpath(parent), name)]
            continue
        copy = destination + path[len(places.home) :]
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.islink(path):
            os.symlink(os.readlink(path), copy)
            pending.append(os.path.normpath(os.path.join(parent, os.readlink(path))))
        elif os.path.isdir(path):
            os.makedirs(copy, exist_ok=True)
            pending += [f"{path}/{child}" for child in os.listdir(path)]
        elif os.path.isfile(path):
            shutil.copy(path, copy)
    # The rehearsal writes settings.json, so it must not be a link that still leads to the user's own.
    settings = destination + os.path.realpath(places.agent)[len(places.home) :] + "/settings.json"
    if os.path.islink(settings):
        os.unlink(settings)
        if os.path.isfile(places.settings):
            shutil.copyfile(places.settings, settings)


def _first_link(path: str) -> str:
    while os.path.realpath(parent := os.path.dirname(path)) != parent:
        path = parent
    return path


def _named_in_settings(places: Places) -> list[str]:
    try:
        settings = settings_file.parse(settings_file.read(places.settings), places.settings)
    except EntryError:
        return []  # the file is copied as it is, and verify names the fault
    lists = [settings.get(key) for key in PATH_SETTINGS]
    sources = [source_of(item) for items in lists if isinstance(items, list) for item in items]
    return [local_path(switched_on(source), places) for source in sources if source]
