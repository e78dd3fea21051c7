"""backup, restore, recreate --fresh-home and import."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from pibox.core.errors import StepFailed
from pibox.system.engine import engine_on
from pibox.system.machine import HERE
from pibox.targets.box import archive
from pibox.targets.container.volume import HomeSwap
from tests.support.homes import snapshot
from tests.support.model import turn
from tests.support.project import AGENT, FIXTURES, docker, run, write_files

TREE = "find . -mindepth 1 -printf '%p %y %m %U:%G %n %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0 cksum"
ODD = """
mkdir -p 'a b/é' empty; echo text >'a b/é/file'; ln 'a b/é/file' hard; ln -s /opt/nowhere dead; mkfifo pipe
truncate -s 20M sparse; echo x >"$(printf 'new\\nline')"; echo y >"$(printf 'latin\\351')"; echo z >$(printf '%0200d' 1)
echo secret >closed; chmod 400 closed; chown 4242:4243 closed; chmod 1777 empty
"""


@pytest.mark.journey
def test_a_backup_brings_all_back(box, projects, tmp_path):
    box.on_volume(ODD)
    before = box.on_volume(TREE, errors="replace")
    file = Path(box.json("backup")["backup"]["file"])
    assert file.stat().st_mode & 0o777 == 0o600 and file.is_relative_to(box.home)
    assert "./.pi/agent/settings.json" in run("tar", "-tf", file, errors="replace").stdout, "any tar reads it"
    assert "already exists" in box.pibox("backup", "--to", file, status=2).stderr

    other = projects().copy_of(box)
    other.image = box.image
    other.pibox("restore", file)
    assert other.on_volume(TREE, errors="replace") == before
    other.pibox("up", "verify")

    other.sh("echo later >~/later")
    assert other.json("restore", file, status=1)["error"]["code"] == "volume-not-empty"
    (tmp_path / "cut.tar").write_bytes(file.read_bytes()[:-4096])
    assert other.json("restore", tmp_path / "cut.tar", "--replace", status=1)["error"]["code"] == "backup-refused"
    with other.start("exec", "sh", "-c", "echo working; exec sleep 600") as work:
        work.stdout.readline()
        assert other.json("restore", file, "--replace", status=1)["error"]["code"] == "volume-busy"
        work.terminate()
    assert other.sh("cat ~/later") == "later"
    previous = other.json("restore", file, "--replace")["backup"]["file"]
    assert other.on_volume(TREE, errors="replace") == before
    with tarfile.open(previous) as tar:
        assert tar.extractfile("./later").read() == b"later\n"


def test_a_backup_of_a_busy_box_is_made_while_it_is_paused(box):
    box.sh("head -c 50000000 /dev/zero >~/log")
    with box.start("exec", "sh", "-c", "echo writing; while :; do echo more >>~/log; done") as work:
        work.stdout.readline()
        done = box.pibox("backup", "--json")
        assert work.poll() is None and box.json("status")["state"] == "running"
        work.terminate()
    assert "the box is paused" in done.stderr and "warning" not in done.stderr
    assert archive.check(Path(json.loads(done.stdout)["backup"]["file"])).members > 5


def test_a_restore_that_runs_out_of_room_leaves_what_was_there(box, project_on_a_small_volume, monkeypatch):
    box.sh("head -c 4000000 /dev/urandom >~/large")
    file = box.json("backup")["backup"]["file"]
    monkeypatch.setenv("HOME", str(box.home))
    swap = HomeSwap(box.container, project_on_a_small_volume.volume, box.image, None, file)
    with pytest.raises(StepFailed, match=r"No space left|Wrote only"), swap.running(engine_on(HERE)):
        swap.restore(archive.check(Path(file)))
    assert project_on_a_small_volume.sh("ls -A ~; cat ~/work") == "work\nmonths"
    assert "did not create" in project_on_a_small_volume.pibox("restore", file, "--replace", status=1).stderr


@pytest.fixture
def project_on_a_small_volume(box, projects):
    """A container of the test's own keeps it mounted, as a tmpfs lasts no longer."""
    made = projects().copy_of(box)
    docker("volume", "create", "--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=1m,mode=777", made.volume)
    holder = [f"--name={made.container}", f"--volume={made.volume}:/home/developer:nocopy", "--entrypoint=sleep"]
    docker("run", "--detach", "--network=none", *holder, box.image, "600")
    made.sh("echo months >~/work")
    yield made
    made.remove()


def test_the_backup_of_format_1_is_restored_for_this_user(idle):
    idle.pibox("restore", FIXTURES / "formats/1/backup.tar")
    assert idle.on_volume("stat -c %u:%g . .pi/agent/settings.json | uniq") == f"{os.getuid()}:{os.getgid()}"
    idle.pibox("up", "verify")
    assert idle.settings()["mine"] == 1 and "npm:old@1.0.0" in idle.settings()["packages"]


def test_a_fresh_home_is_backed_up_first(box):
    box.sh("echo months >~/work")
    answer = box.json("recreate", "--fresh-home")
    assert answer["state"] == "running" and {check["status"] for check in answer["checks"]} == {"pass"}
    box.sh("test ! -e ~/work")
    box.pibox("restore", answer["backup"]["file"], "--replace")
    assert box.pibox("exec", "cat", "/home/developer/work").stdout == "months\n"

    (box.home / "no-room").write_text("a file where the backups' folder must go")
    box.pibox("recreate", "--fresh-home", status=1, env={"XDG_DATA_HOME": str(box.home / "no-room")})
    assert box.pibox("exec", "cat", "/home/developer/work").stdout == "months\n"


def test_pi_resumes_a_transcript_that_was_imported_from_another_volume(box, projects):
    turn(box, ("fork", {"task": "the old work"}))
    box.put(f"{AGENT}/auth.json", {"anthropic": {"type": "oauth", "refresh": "once"}})
    box.pibox("down")
    before = box.on_volume(TREE)
    other = projects().copy_of(box)
    arguments = ["import", box.volume, "--map", f"{box.root}={other.root}"]
    assert other.json(*arguments, "--dry-run")["copied"]["transcripts"] == 1
    assert docker("volume", "ls", "--quiet", f"--filter=name={other.volume}") == ""
    said = other.pibox(*arguments).stdout
    assert "transcripts 1" in said and "the login to anthropic: OAuth" in said
    assert box.on_volume(TREE) == before
    assert turn(other, options=["--continue"])["results"] == ["forked the old work: true"]
    assert "once" not in other.sh(f"cat {AGENT}/auth.json")
    other.pibox("verify")


@pytest.mark.journey
def test_an_import_from_the_host_into_a_running_box(box):
    files = {"settings.json": {"theme": "mine", "mine": 1, "packages": ["npm:pi-fork"]}, "skills/s/SKILL.md": "s"}
    write_files(
        box.home / ".pi/agent", files | {"sessions/--w--/a.jsonl": json.dumps({"type": "session", "cwd": "/w"})}
    )
    before = snapshot(box.home / ".pi")
    said = box.pibox("import", "~/.pi").stdout
    assert "the setting theme" in said and "/w (1)" in said and "npm:pi-fork is switched off" in said
    assert (box.settings()["theme"], box.settings()["mine"]) == ("light", 1)
    assert box.sh(f"stat -c %u {AGENT}/skills/s/SKILL.md") == str(os.getuid())
    assert snapshot(box.home / ".pi") == before

    box.pibox("import", "pibox-test-no-such-volume", status=2)
    assert docker("volume", "ls", "--quiet", "--filter=name=pibox-test-no-such-volume") == ""
    docker("volume", "create", f"{box.volume}-empty")
    try:
        assert "nothing to import" in box.pibox("import", f"{box.volume}-empty", status=1).stderr
    finally:
        docker("volume", "rm", f"{box.volume}-empty")
