"""Each operation is stopped before each of its steps. The old state or the new one is left, and nothing else."""

import json
import os
import re
import tarfile
from typing import NamedTuple

import pytest

from pibox.features.box import tasks as box_tasks
from pibox.system.console import Result
from tests.support.homes import snapshot
from tests.support.packages import declare
from tests.support.project import run, write_files

HOME = {".pi/agent/settings.json": {"mine": 1}, "notes/a": "months", "b": "of work"}
IN_BACKUP = ("./notes/a", "home/notes/a")
OTHER_PI = {"settings.json": {"theirs": 2}, "skills/one/SKILL.md": "One.", "sessions/x/a.jsonl": "{}"}


class Case(NamedTuple):
    command: str
    undone: str  # what the message after Ctrl-C says if the state is the old one
    done: str  # and if it is the new one


CASES = {
    "restore": Case("restore ../earlier.tar --replace", "home volume is unchanged", "was restored from"),
    "fresh home": Case("recreate --fresh-home", "home volume is unchanged", "was emptied. Its old contents are in"),
    "recreate": Case("recreate", "untouched|old box is kept", "box was replaced"),
    "import": Case("import ../other-pi", "Nothing was imported", "Every file was imported"),
    "down": Case("down --volume", "home volume is unchanged|folders are kept", "volumes were deleted. The home is in"),
    "upgrade": Case("upgrade --package x", "lock is unchanged", "upgrade was completed"),
    "add": Case("add npm:y", "lock are unchanged", "wrote pibox.toml, pibox.lock, approved.json"),
    "native": Case("up --native", "untouched", "new install"),
    "native upgrade": Case("upgrade --native --package x", "lock is unchanged", "upgrade was completed"),
}
CASES |= {f"{name} with services": CASES[name] for name in ("restore", "recreate", "down")}
SERVICES = (
    "[services.db]\nimage = 'postgres'\ndata = '/d'\nready = 'x'\n[services.web]\nrun = 'x'\ndata = '/d'\nready = 'x'\n"
)
SLOW = ("upgrade", "native", "native upgrade", *(name for name in CASES if name.endswith("with services")))
TIERS = {name: [pytest.mark.matrix, *[pytest.mark.release] * name.startswith("native")] for name in SLOW}


@pytest.fixture(params=[pytest.param(name, marks=TIERS.get(name, [])) for name in CASES])
def case(request, world, monkeypatch):
    """A running box with work in its home, under a config whose packages and pins need approval too."""
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    project, case = world.project, CASES[request.param]
    config = "[box]\nhide = ['.env']\nprivate = ['build']\n" + declare("x", source="npm:x")
    config += SERVICES if request.param.endswith("with services") else ""
    project.configure(config, {".env": "KEY=1"}).pibox("trust")
    write_files(world.folder / "other-pi", OTHER_PI)
    if "--native" in case.command:
        project.configure(declare("x", source="npm:x")).pibox("trust")
        write_files(project.home, HOME)
        project.pibox("up", "--native")
        if request.param == "native":
            project.configure(declare("z", source="npm:z")).pibox("trust", "lock", "--native")
    else:
        project.pibox("up")
        for volume in world.engine.volumes:
            write_files(world.engine.folder_of(volume), {"earlier": "1", ".pi/agent/earlier": "2"})
        project.pibox("backup", "--to", "../earlier.tar")
        for volume in world.engine.volumes:
            write_files(world.engine.folder_of(volume), HOME)
    world.engine.newest_version = "2.0.0"
    return case


def data(world, case):
    """What the user would call the state: the files, and the versions that are in use."""
    project = world.project
    files = [(project.root / name).read_text() for name in ("pibox.toml", "pibox.lock")]
    if case.command.startswith("up "):  # it notes the tools of a build in the lock, whether or not it then switches
        files[1] = json.loads(files[1]) | {"provided": None, "format": None}
    approvals = [json.loads(file.read_text()) for file in project.home.rglob("approved.json")]
    if "--native" in case.command:
        current = os.readlink(project.home / ".local/share/pibox/native/current")
        return files, approvals, current
    volumes = {name: snapshot(world.engine.folder_of(name)) for name in world.engine.volumes if "-relay" not in name}
    return files, approvals, {name: content for name, content in volumes.items() if content}


def require_nothing_lost(world):
    """Each file of the home is still on the volume, or in a backup."""
    files = [world.engine.folder_of(world.project.volume) / "notes/a", world.project.home / "notes/a"]
    copies = [file.read_text() for file in files if file.exists()]
    for backup in world.project.home.rglob("*.tar"):
        with tarfile.open(backup) as tar:
            copies += [tar.extractfile(name).read().decode() for name in tar.getnames() if name in IN_BACKUP]
    assert "months" in copies
    for service in ("db", "web") if "[services" in (world.project.root / "pibox.toml").read_text() else ():
        backups = "".join(run("tar", "-tf", backup).stdout for backup in world.project.home.rglob("*.tar"))
        on_volume = world.engine.folder_of(f"{world.project.container}-data-{service}") / "notes/a"
        assert on_volume.exists() or f"services/{service}/notes/a" in backups


def test_after_a_kill_at_any_step_the_next_command_leaves_the_old_state_or_the_new(world, case):
    project, flags = world.project, ["--native"] if "--native" in case.command else []
    old, first_image = data(world, case), project.box and project.box["Image"]
    kills = world.kills(*case.command.split())
    assert world.last.returncode == 0, world.last.stderr
    new, endings = data(world, case), set()
    assert world.leftovers() == [] and len(kills) > 5
    for number, state in kills.items():
        world.go_back_to(state)
        project.pibox("lock", *flags)  # which builds and starts nothing, so it cannot hide a half-done change
        now = data(world, case)
        assert now in (old, new), f"killed before step {number}"
        if project.box and "upgrade" in case.command:
            assert (project.box["Image"] == first_image) == (now == old), f"killed before step {number}"
        endings.add(now == new)
        require_nothing_lost(world)
        if not flags:  # a native install tidies itself when it is next set up
            assert world.leftovers() == [], f"killed before step {number}"
        assert not project.json("up", *flags)["stale"]
        assert world.leftovers() == [], f"killed before step {number}"
        if flags:
            require_tidy(project, data(world, case)[2])
    assert endings == {True, old == new}, "some kills are rolled back, and some are finished"


def require_tidy(project, current):
    root = project.home / ".local/share/pibox/native"
    kept = {current, os.readlink(root / "previous") if (root / "previous").exists() else current}
    assert {f"generations/{each.name}" for each in (root / "generations").iterdir()} == kept
    assert os.readlink(root / "node_modules") == "current/opt/pi/supplied" and not (root / "scratch").exists()
    manifest = json.loads((root / "current/opt/pibox/manifest.json").read_text())
    settings = json.loads((project.home / ".pi/agent/settings.json").read_text())
    assert settings == {"mine": 1, "packages": [package["path"] for package in manifest["packages"]]}


def test_after_ctrl_c_at_any_step_the_message_says_which_state_is_left(world, case):
    start, old, old_box = world.state(), data(world, case), world.project.box and world.project.box["Id"]
    steps = world.kills(*case.command.split())
    new, told = data(world, case), set()
    for number in steps:
        world.go_back_to(start)
        done = world.interrupted(number, *case.command.split())
        message = done.stderr.rpartition("pibox: ")[2]
        assert done.returncode == 130 and message.startswith("Interrupted."), done.stderr
        now = data(world, case)
        assert now in (old, new), f"interrupted before step {number}"
        is_done = world.project.box["Id"] != old_box if case.command == "recreate" else now == new
        says_done = bool(re.search(case.done, message))
        assert says_done == is_done, f"interrupted before step {number}: {message}"
        assert not (is_done and re.search(case.undone, message)), message
        told |= {says_done} if says_done or re.search(case.undone, message) else set()
        assert world.strangers() == []
    assert told == {False, True}
