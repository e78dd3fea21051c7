"""Commands that are killed or interrupted on a real engine."""

import itertools
import os
import re
import signal
import sys
import time

import pytest

from tests.support.project import FIXTURES, docker, findings, run

LISTING = (
    "find . -mindepth 1 ! -path './.pi*/*' ! -name '.ssh-local' ! -path './.ssh-local/*' | sort | cksum; cat which"
)
LAUNCHER = FIXTURES / "stopped_pibox.py"


@pytest.fixture
def two_homes(box, tmp_path):
    """Returns a backup of the new home, and a listing of each. The volume has the old one."""
    box.sh("cd; echo new >which; mkdir -p new/deep; touch new/deep/file")
    new = box.on_volume(LISTING)
    box.pibox("backup", "--to", tmp_path / "new.tar")
    box.sh("cd; rm -r new; echo old >which; mkdir old; touch old/file")
    return tmp_path / "new.tar", box.on_volume(LISTING), new


def killed(box, number, *arguments):
    return run(sys.executable, LAUNCHER, number, *arguments, status=None, cwd=box.root, env=box.env)


def leftovers(box):
    helpers = docker("ps", "--all", "--format={{.Names}}", f"--filter=volume={box.volume}").split()
    drafts = [*box.home.glob(".local/state/pibox/journal/*"), *box.home.glob(".local/share/pibox/backups/.*")]
    return [name for name in helpers if name not in (box.container, f"{box.container}-keeper")] + drafts


def test_restore_killed_before_each_step_leaves_the_old_home_or_the_new(box, two_homes, tmp_path):
    file, old, new = two_homes
    box.pibox("backup", "--to", tmp_path / "old.tar")
    endings = []
    for number in itertools.count():
        if not (status := killed(box, number, "restore", file, "--replace").returncode):
            break
        assert status == -signal.SIGKILL
        box.pibox("up")
        endings.append(box.sh(f"cd; {LISTING}"))
        assert endings[-1] in (old, new) and leftovers(box) == [], f"killed before step {number}"
        if endings[-1] == new:
            box.pibox("restore", tmp_path / "old.tar", "--replace", "up")
    assert endings == sorted(endings, key=[old, new].index) and {old, new} == set(endings)


def test_half_a_home_never_verifies_and_the_next_command_finishes_it(box, two_homes):
    file, old, new = two_homes
    steps = killed(box, 1000, "restore", file, "--replace").stdout.splitlines()
    box.pibox("restore", next(box.home.rglob("backups/*.tar")), "--replace", "up")
    assert box.on_volume(LISTING) == old
    killed(box, steps.index("step helper 'swap.switch'"), "restore", file, "--replace")
    box.on_volume("mkdir .pibox-outgoing; mv old .pibox-outgoing/")  # as far as a killed swap might have got
    docker("start", box.container)
    failed = findings(box.json("verify", status=1), "fail")
    assert "was interrupted" in failed["system.ready", "system"] and ("system.finished", "system") in failed
    assert f"was restored from {file}" in box.pibox("up", "verify").stderr
    assert box.on_volume(LISTING) == new and leftovers(box) == []


def test_ctrl_c_during_the_swap_of_30000_files_leaves_the_new_home_and_says_so(box, two_homes):
    file, _, new = two_homes
    box.sh("cd; seq 30000 | xargs touch")
    watch = ["run", "--rm", "--network=none", f"--volume={box.volume}:/v:ro", "--entrypoint=sh", box.image]
    with box.start("restore", str(file), "--replace", start_new_session=True) as restore:
        while "are backed up" not in restore.stderr.readline():
            assert restore.poll() is None
        docker(*watch, "-c", "until [ -d /v/.pibox-outgoing ] || [ -d /v/new ]; do sleep 0.005; done", timeout=120)
        os.killpg(restore.pid, signal.SIGINT)
        message = restore.stderr.read()
    assert box.on_volume(LISTING) == new
    box.pibox("down")  # after Ctrl-C, the next command looks once more for a helper that the engine created late
    assert leftovers(box) == []
    assert restore.returncode == 0 or (restore.returncode == 130 and f"was restored from {file}" in message)


def test_the_next_command_removes_the_helper_and_the_image_of_a_killed_build(idle):
    idle.local("[settings]\nkilled = true")
    with idle.start("up") as up:
        while "Asking pi" not in up.stderr.readline():
            assert up.poll() is None
        while not (probes := list(idle.home.glob(".local/state/pibox/journal/helper.*"))):
            time.sleep(0.01)
        name = re.search(r"pibox-probe-\w+", _wait_for_text(probes[0]))[0]
        while not docker("ps", "--quiet", f"--filter=name={name}"):
            assert up.poll() is None
        up.kill()
    tag = re.search(r"pibox:building-[\w-]+", next(idle.home.glob(".local/state/pibox/journal/tag.*")).read_text())[0]
    assert docker("images", "--quiet", tag) and name in str(idle.json("list")["other"])
    idle.pibox("down")
    assert docker("images", "--quiet", tag) == docker("ps", "--all", "--quiet", f"--filter=name={name}") == ""
    assert leftovers(idle) == []


def _wait_for_text(file):
    while not (text := file.read_text()):
        time.sleep(0.01)
    return text
