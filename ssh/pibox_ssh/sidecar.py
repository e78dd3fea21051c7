"""Makes ~/.ssh-local/config, and all that it names."""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import ExitStack, suppress

from . import default_keys
from .clean import Cleaner
from .host_files import HostFiles
from .includes import Gathered
from .keys import DEFAULT_KEYS, KEY_ENDINGS, Mirror, ensure_key
from .parse import Line, encode, lines_of, quote
from .render import Ingredients, render
from .spec import Layout, Spec, read_spec
from .validate import ssh_error, without_rejected


def make_sidecar(layout: Layout) -> list[str]:
    """Writes the config, and returns notes for the user. It never raises: a broken SSH config must not stop a box."""
    notes: list[str] = []
    with ExitStack() as stack:
        try:
            for folder in (layout.runtime, f"{layout.runtime}/cm", layout.local):
                os.makedirs(folder, mode=0o700, exist_ok=True)
            stack.callback(os.close, turn := os.open(layout.local, os.O_RDONLY))
            fcntl.flock(turn, fcntl.LOCK_EX)  # starts take turns, and each of a turn's waits has a time limit
            spec = read_spec(layout)
            given = _with_own_config(layout, _from_host(spec, layout, notes), notes)
            if given.default_keys:
                configs = filter(None, (given.own_config, given.copy))
                _write(layout.users_config, encode([f"Include {quote(config)}" for config in configs]))
                _write(layout.key_script, encode([default_keys.script(layout)]))
            _write(layout.sidecar, encode(render(spec, layout, given)))
            if spec.host_address:
                ensure_key(layout.jump_key, "pibox-jump")
        except Exception as error:
            notes.append(f"{layout.sidecar} could not be made: {getattr(error, 'strerror', None) or repr(error)}.")
        notes = [f"ssh: {note}" for note in dict.fromkeys(notes)]
        with suppress(OSError):
            _write(f"{layout.runtime}/notes.json", json.dumps(notes).encode())
    return notes


def last_notes(layout: Layout) -> list[str]:
    try:
        with open(f"{layout.runtime}/notes.json", "rb") as file:
            return list(json.load(file))
    except (OSError, ValueError):
        return []


def _from_host(spec: Spec, layout: Layout, notes: list[str]) -> Ingredients:
    nothing = Ingredients(None, None, [], [], [], [], [])
    if not spec.configs:
        return nothing
    files = HostFiles.in_box(spec, layout)
    mirror = Mirror(files, f"{layout.runtime}/host")
    try:
        gathered = Gathered(files)
        notes += gathered.notes
        clean = Cleaner(mirror, layout, notes)
        parts = [list(map(clean, part)) for part in gathered.parts]
        parts = without_rejected(parts, f"{layout.runtime}/draft", notes)
        for number, part in enumerate(parts):
            _write(f"{layout.runtime}/config-{number}", encode([_text(line, layout) for line in part]))
        keys = [mirror.offer(f"{spec.dir}/{name}", KEY_ENDINGS) for name in DEFAULT_KEYS]
        known_hosts = [mirror.offer(f"{spec.dir}/{name}") for name in ("known_hosts", "known_hosts2")]
        system_known_hosts = [mirror.offer(path) for path in spec.system_known_hosts]
        mirror.sweep()
        notes += mirror.notes
    except OSError as error:
        notes.append(
            f"The host's config is left out: {error.strerror}{f' ({error.filename})' if error.filename else ''}."
        )
        return nothing
    return Ingredients(
        own_config=None,
        copy=f"{layout.runtime}/config-0",
        top=parts[0],
        nested=[line for part in parts[1:] for line in part],
        default_keys=list(filter(None, keys)),
        known_hosts=list(filter(None, known_hosts)),
        system_known_hosts=list(filter(None, system_known_hosts)),
    )


def _text(line: Line, layout: Layout) -> str:
    return line.with_words([f"{layout.runtime}/config-{line.rest}"]).text if line.keyword == "include" else line.text


def _with_own_config(layout: Layout, given: Ingredients, notes: list[str]) -> Ingredients:
    """Includes the box's own ~/.ssh/config first, where plain ssh reads it, so that both give the same result."""
    own = f"{layout.home}/.ssh/config"
    if not os.path.isfile(own):
        return given._replace(own_config=own)
    with open(own, "rb") as file:
        lines = lines_of(file.read(), own)
    included = own
    # The config of a hand-made devbox may include the sidecar, which would be a loop.
    if circular := [line for line in lines if line.keyword == "include" and ".ssh-local/config" in line.rest]:
        _write(included := f"{layout.runtime}/own", encode([line.text for line in lines if line not in circular]))
    error_text = (
        "Other users can write it. Run chmod 600 on it." if os.stat(own).st_mode & 0o022 else ssh_error(included)
    )
    if error_text:
        notes.append(f"{own} has a problem that stops plain ssh, but dssh still works. {error_text.splitlines()[0]}")
        return given
    return given._replace(own_config=included, top=[*lines, Line.of("Match all"), *given.top])


def _write(path: str, content: bytes) -> None:
    draft = "{}/.{}.pibox-draft".format(*os.path.split(path))  # one that a kill left is used again
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)
