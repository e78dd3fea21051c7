"""A generation is one complete set of pi, its programs and its packages. This module makes and activates them."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from .. import writing
from ..manifest import parse_manifest
from ..places import Places
from ..programs import write_programs
from ..protocol import EntryError
from . import tool_store
from .layout import Layout, Moved, remove
from .programs import Programs
from .store import Store

ENTER = """\
#!/bin/sh
# Runs a command with this pi, rg and fd first on PATH, and with Node last, where it hides none of a project's.
{variables}
export PATH={bin}:"$PATH":{node}
command -v -- "$1" >/dev/null || {{ echo "pibox: there is no command $1" >&2; exit 127; }}
exec "$@"
"""
LAUNCHER = """\
#!/bin/sh
[ -x {node} ] || {{ echo "pi: its Node, "{node}", is gone. Run pibox setup for this install again." >&2; exit 127; }}
exec {enter} {pi} "$@"
"""
KEEPER = """\
import sys
sys.path.append(sys.argv[1])
from pibox_entry.snapshots.keeper import natively
natively(sys.argv[2])
"""


class Generation:
    def __init__(self, layout: Layout, programs: Programs, places: Places, wanted: dict[str, Any]) -> None:
        assert programs.node
        self.layout, self.places, self.wanted = layout, places, wanted
        self.store = Store(layout, programs.node)
        self.links = {f"opt/{name}": str(self.store.place(name, each)) for name, each in wanted["packages"].items()}
        self.links |= {f"bin/{name}": str(path) for name, path in programs.search.items()}
        self.tools = {name: tool_store.place(layout, name, pin) for name, pin in wanted["tools"].items()}
        self.links |= {f"opt/pibox/tools/{name}": str(place) for name, place in self.tools.items()}
        decisive = [wanted["digest"], self.links, programs.node, places.agent, ENTER, LAUNCHER]
        self.id = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:12]
        self.folder = layout.generations / self.id

    @property
    def is_current(self) -> bool:
        files = ("enter", "bin/pi", "opt/pibox/manifest.json", *self.links)
        return self.layout.about().get("id") == self.id and all((self.folder / name).exists() for name in files)

    def write(self, files: dict[str, str], certificates: str | None) -> None:
        """Creates the generation. `files` has the uploaded path of each default file, by its digest."""
        remove(self.folder)
        own, moved = self.folder / "opt/pibox", Moved(self.layout, self.folder)
        (own / "files").mkdir(parents=True)
        for name, target in self.links.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).symlink_to(target)
        for digest, source in files.items():
            shutil.copyfile(source, own / "files" / digest)
        (own / "manifest.json").write_text(self.wanted["manifest"], encoding="utf-8")
        write_programs(parse_manifest(moved.in_json(self.wanted["manifest"])), str(self.folder / "bin"))
        for prefix in self.tools.values():
            tool_store.link_programs(prefix, self.folder / "bin")
        if not os.path.exists(self.layout.modules):  # so that the first generation is probed with it too
            _point(self.layout.modules, f"{self.links['opt/pi']}/supplied")
        defaults = {"PI_CODING_AGENT_DIR": self.places.agent}
        if certificates:
            defaults["NODE_EXTRA_CA_CERTS"] = str(shutil.copyfile(certificates, own / "certificates.crt"))
        lines = [f'[ -n "${{{name}:-}}" ] || export {name}={shlex.quote(value)}' for name, value in defaults.items()]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.wanted["variables"].items()]
        extension = _write_keeper(own / "checkpoints", **self.wanted["keeper"]) if self.wanted["keeper"] else ""
        lines.append(f"export PIBOX_CHECKPOINTS={shlex.quote(extension)}")
        node, enter = self.store.node["path"], self.folder / "enter"
        paths = _quoted(bin=self.folder / "bin", node=os.path.dirname(node))
        _write_script(enter, ENTER.format(variables="\n".join(lines), **paths))
        paths = _quoted(node=node, enter=enter, pi=f"{self.links['opt/pi']}/bin/pi")
        _write_script(self.folder / "bin/pi", LAUNCHER.format(**paths))
        about = {"id": self.id, "node": self.store.node, "links": self.links}
        (self.folder / "about.json").write_text(json.dumps(about, indent=2))


def _write_keeper(folder: Path, code: str, data: str) -> str:
    """Returns the extension that starts it."""
    shutil.unpack_archive(code, folder / "lib", "zip")
    command = shlex.join([sys.executable, "-IS", "-X", "utf8", "-c", KEEPER, str(folder / "lib"), data])
    _write_script(folder / "keeper", f"#!/bin/sh\nexec {command}\n")
    return str(shutil.copyfile(folder / "lib/pibox_entry/snapshots/extension.mjs", folder / "checkpoints.mjs"))


def _quoted(**paths: object) -> dict[str, str]:
    return {name: shlex.quote(str(path)) for name, path in paths.items()}


def _write_script(file: Path, text: str) -> None:
    file.touch(0o700)  # box.env is in it
    file.write_text(text, encoding="utf-8")


def switch(layout: Layout, generation: str, workspace: str) -> None:
    """Makes a generation the current one. The previous one is kept, because a running pi may still use it."""
    if not layout.about(layout.generations / generation):
        raise EntryError("Another pibox command has just changed this install. Run this again.")
    layout.remember(switching={"from": layout.about().get("id"), "to": generation, "workspace": workspace})
    _point(layout.current, f"generations/{generation}")
    finish_switch(layout)


def finish_switch(layout: Layout) -> None:
    """Does what follows the rename of `current`, also for a switch that was killed."""
    if not (switching := layout.state.get("switching")):
        return
    if layout.about().get("id") == switching["to"]:
        if switching["from"] not in (None, switching["to"]):
            _point(layout.previous, f"generations/{switching['from']}")
        _point(layout.modules, "current/opt/pi/supplied")
        sweep(layout, store=True)
        layout.remember(workspace=switching["workspace"])
    layout.remember(switching=None)


def tidy(layout: Layout) -> None:
    """Finishes a switch that has begun, and deletes drafts and each generation that is not in use."""
    finish_switch(layout)
    sweep(layout, store=False)
    writing.discard_draft(f"{layout.root}/install.json")


def _point(link: Path, target: str) -> None:
    draft = link.parent / "scratch" / link.name
    draft.parent.mkdir(exist_ok=True)
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    draft.replace(link)


def sweep(layout: Layout, *, store: bool) -> None:
    kept = [about for about in map(layout.about, (layout.current, layout.previous)) if about]
    used = {about["id"] for about in kept} | {Path(to).parent.name for about in kept for to in about["links"].values()}
    for path in [*layout.generations.glob("*"), *(layout.store.glob("*") if store else ())]:
        if path.name not in used:
            remove(path)
    for path in (layout.scratch, *layout.token_folders()):
        remove(path)
