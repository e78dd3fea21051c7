"""Commands that conflict take turns, and none undoes another's work."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from pibox.core import mutex
from pibox.features.box import tasks as box_tasks
from pibox.project.workspace import find_workspace
from pibox.system.console import Result
from pibox.targets.container.target import ContainerTarget
from tests.support.packages import declare
from tests.support.project import write_files

HOLD = """
import sys; from pathlib import Path; from pibox.core.mutex import flock
with flock(Path(sys.argv[2])):
    print(flush=True); sys.stdin.read()
"""
X = declare("x", source="npm:x")


@contextmanager
def held_by(command, lock, monkeypatch, then=lambda: None):
    """Another process holds the lock. Once a command says that it waits, `then` runs, and the lock is released."""
    pipe, said = subprocess.PIPE, threading.Event()
    monkeypatch.setattr(mutex, "QUIET_TIME", 0)
    info = mutex.log.info
    monkeypatch.setattr(mutex.log, "info", lambda *words: (info(*words), then(), holder.stdin.close(), said.set()))
    with subprocess.Popen([sys.executable, "-c", HOLD, command, lock], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        yield f"Waiting for `pibox {command}` (process {holder.pid}) to finish with"
    assert said.is_set()


@pytest.mark.parametrize("command", ["upgrade --box other --package x", "up --box other", "add npm:z", "remove x"])
def test_a_command_that_waited_for_an_add_keeps_what_that_added(world, monkeypatch, command):
    project = world.project.configure(X)
    before = world.state()
    project.pibox("add", "npm:y")
    added = {name: (project.root / name).read_text() for name in ("pibox.toml", "pibox.lock")}
    world.go_back_to(before)
    world.engine.newest_version = "2.0.0"
    with held_by(
        "add", find_workspace().state / "pins.lock", monkeypatch, lambda: write_files(project.root, added)
    ) as line:
        assert f"{line} pibox.lock" in project.pibox(*command.split()).stderr
    assert "[packages.y]" in (project.root / "pibox.toml").read_text()
    assert json.loads(project.lock.read_text())["packages"]["y"]["version"] == "1.0.0"


@pytest.mark.parametrize("command", ["backup", "recreate --fresh-home", "down --volume", "import ../other-pi"])
def test_the_commands_on_a_volume_take_turns(world, monkeypatch, command):
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    project = world.project
    project.pibox("up")
    write_files(world.folder, {"other-pi/settings.json": {}})
    (lock,) = project.home.rglob(f"{project.volume}.lock")
    with held_by("backup", lock, monkeypatch, lambda: world.engine.events.append(("released", ""))) as line:
        assert f"{line} the volume {project.volume}" in project.pibox(*command.split()).stderr
    assert world.engine.events[0] == ("released", "")


def test_the_native_installs_of_two_workspaces_take_turns(world, monkeypatch):
    world.project.pibox("trust", "up", "--native")
    other = world.project.neighbour("other").configure(X)
    other.pibox("trust")
    with held_by("setup", other.home / ".local/state/pibox/native/.lock", monkeypatch) as line:
        assert f"{line} the native install on this machine" in other.pibox("up", "--native").stderr


def test_of_two_backups_to_one_name_the_second_is_refused(world, monkeypatch):
    project, file = world.project, world.folder / "box.tar"
    project.pibox("up", "backup", "--to", file)
    file.unlink()
    (lock,) = project.home.glob(".local/state/pibox/backups/*.lock")
    with held_by("backup", lock, monkeypatch, lambda: file.write_text("the first")):
        assert "already exists" in project.pibox("backup", "--to", file, status=2).stderr
    assert file.read_text() == "the first" and world.leftovers() == []


@pytest.mark.parametrize("command", ["up", "add npm:y", "upgrade --package x"])
def test_a_lock_that_changes_during_a_build_is_not_overwritten(world, monkeypatch, command):
    project, build = world.project, ContainerTarget.build
    project.configure(X).pibox("up" if "upgrade" in command else "status")
    world.engine.newest_version, pulled = "2.0.0", project.lock.read_text() + "\n"
    config, box = (project.root / "pibox.toml").read_text(), project.box
    monkeypatch.setattr(ContainerTarget, "build", lambda *given: (project.lock.write_text(pulled), build(*given))[1])
    assert "pibox.lock changed while pibox was working" in project.pibox(*command.split(), status=1).stderr
    assert (project.lock.read_text(), (project.root / "pibox.toml").read_text(), project.box) == (pulled, config, box)


@pytest.mark.parametrize("stopped_in", ["the start", "verify"])
def test_both_runs_of_an_interrupted_fresh_home_name_the_backup_with_the_data(world, monkeypatch, stopped_in):
    def interrupt(*_, **__):
        write_files(folder, {".pi/agent/settings.json": {}})
        raise KeyboardInterrupt

    project = world.project
    project.pibox("up")
    write_files(folder := world.engine.folder_of(project.volume), {"work": "months"})
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    with monkeypatch.context() as patch:
        patch.setattr(
            *((box_tasks, "verified") if stopped_in == "verify" else (ContainerTarget, "activate")), interrupt
        )
        first = project.pibox("recreate", "--fresh-home", status=130).stderr
    second = project.pibox("recreate", "--fresh-home")
    (backup,) = project.home.rglob("*.tar")
    assert all(f"was emptied. Its old contents are in {backup}" in text for text in (first, second.stderr))
    assert f"pibox restore {backup} --replace" in second.stdout and b"months" in backup.read_bytes()
    project.pibox("recreate", "--fresh-home")
    assert len(list(project.home.rglob("*.tar"))) == 2, "a third run is a new one"


def test_the_fast_path_and_status_notice_a_kill(world):
    project = world.project
    project.pibox("up")
    write_files(world.engine.folder_of(project.volume), {"work": "months"})
    for state in world.kills("backup").values():
        world.go_back_to(state)
        project.pibox("up")
        assert world.leftovers() == []
    write_files(world.folder, {"other-pi/settings.json": {}})
    *_, last = (each for each in world.kills("import", "../other-pi").values() if "/journal/import." in str(each.files))
    world.go_back_to(last)
    assert project.json("status")["unfinished"] == ["the home volume"]
    assert "was interrupted. Every file was imported." in project.pibox("up").stderr
    assert project.json("status")["unfinished"] == []


def test_a_helper_that_the_engine_creates_after_ctrl_c_is_removed_by_the_next_command(world, monkeypatch):
    project, late = world.project, []
    project.pibox("up")

    def interrupted(command, **_):
        late.extend(command[2:])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(project.machine, "spawn", interrupted)
        project.pibox("backup", status=130)
    world.engine.cli("create", *late)
    project.pibox("up")
    assert world.leftovers() == []


def test_what_a_kill_left_on_one_engine_waits_for_a_command_on_that_engine(world):
    project = world.project
    project.pibox("up")
    world.go_back_to(next(each for each in world.kills("recreate").values() if len(each.engine["containers"]) == 4))
    (entry,) = project.home.glob(".local/state/pibox/journal/replace-box.*")
    entry.write_text(entry.read_text() + '\n{"engine": "another"}')
    project.pibox("lock")
    assert entry.exists() and len(world.engine.containers) == 4  # both boxes, their guard and their keeper
