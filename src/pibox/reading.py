"""Runs one of pibox_entry.readers where a pi keeps its files. Nothing is started, built or changed."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator

from pibox import engine, kit, machine
from pibox.box.spec import variables
from pibox.box.state import find_box
from pibox.config.project import Project
from pibox.errors import Unreachable
from pibox.image.build import current_image
from pibox.image.tools import tools_image
from pibox.native.site import Site
from pibox.volume.helper import Helper
from pibox.workspace import BOX_HOME

TIME_LIMIT = 3600


def _script(python: str, reader: str, arguments: tuple[str, ...]) -> list[str]:
    return [python, "-IS", "-c", (kit.ENTRY / "readers" / f"{reader}.py").read_text("utf-8"), *arguments]


def here(reader: str, *arguments: str) -> Iterator[bytes]:
    return _lines(_script(sys.executable, reader, arguments))


def natively(project: Project, reader: str, *arguments: str) -> Iterator[bytes]:
    site = Site(project.workspace)
    return _lines([*site.machine.prefix(), *_script(site.facts.python or "python3", reader, arguments)])


def in_box(project: Project, reader: str, *arguments: str, may_build: bool = False) -> Iterator[bytes]:
    """On the volume itself where the box is not running. `may_build` allows the helpers' image to be built for that."""
    box, command = find_box(project.workspace), _script("/usr/bin/python3", reader, arguments)
    if box and box.running:
        yield from _lines([*machine.current().prefix(), *box.target.prefix(), *command])
        return
    volume = box.label("volume") if box else project.volume
    if not engine.inspect("volume", volume):
        raise Unreachable("no-volume", f"{project.workspace.folder} has no box and no volume yet.", "Run: pibox up")
    image = box.image_id if box else built.id if (built := current_image(project)) else None
    if not image and not may_build:
        raise Unreachable("box-absent", "There is no image with which to read the volume.", "Run: pibox up")
    with variables(project) as given:
        helper = Helper(image or tools_image(project), volume, given)
        with helper.running(["env", f"HOME={BOX_HOME}", *command]) as running:
            yield from running.process.stdout or ()


def _lines(command: list[str]) -> Iterator[bytes]:
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(command, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=said) as process,
    ):
        timer = threading.Timer(TIME_LIMIT, process.kill)
        timer.start()
        try:
            yield from process.stdout or ()
            process.wait()
        finally:
            timer.cancel()
            process.kill()
        if process.returncode:
            machine.current().require()
            said.seek(0)
            raise Unreachable(
                "unread", f"pi's files could not be read: {said.read().decode('utf-8', 'replace')[-500:]}"
            )
