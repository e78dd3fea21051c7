"""The container: its life, its user, and commands in it."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.model import turn
from tests.support.packages import AWKWARD, KIT
from tests.support.project import SETTINGS, docker, run, run_options, write_files
from tests.support.servers import eventually


@pytest.mark.journey
def test_the_life_of_a_box(idle):
    assert (idle.json("status")["state"], idle.json("status")["container"]) == ("absent", None)
    first = idle.json("up")
    assert first["state"] == "running" and not first["stale"]
    assert (first["workspace"], first["config"]) == (str(idle.root), str(idle.root / "pibox.toml"))
    assert (first["image"]["tag"], first["volume"]["name"]) == (idle.image, idle.volume)
    assert idle.json("up") == first | {"changes": []}
    assert idle.json("status") == first | {"changes": [], "git_changed": [], "unapproved": [], "unfinished": []}
    assert "register /opt/pi-fork" in idle.pibox("logs").stdout
    eventually(lambda: docker("inspect", "--format={{.State.Health.Status}}", idle.container) == "healthy")

    idle.sh("echo months >~/work")
    docker("stop", idle.container)
    assert docker("inspect", "--format={{.State.ExitCode}}", idle.container) == "143", "TERM reaches the command"
    assert idle.pibox("exec", "cat", "/home/developer/work").stdout == "months\n"
    assert idle.json("status")["container"] == first["container"]
    assert idle.json("recreate")["container"]["id"] != first["container"]["id"]
    (idle.root / "pibox.toml").write_text("broken")
    idle.pibox("down")
    assert idle.configure(KIT).json("status")["state"] == "absent"
    assert idle.pibox("shell", "-c", "cat ~/work").stdout == "months\n"


@pytest.mark.journey
def test_an_outdated_box_is_replaced_only_when_idle(box):
    old = box.json("status")["container"]["id"]
    with box.start("exec", "--", "sh", "-c", "echo working; exec sleep 600") as work:
        work.stdout.readline()
        box.configure(KIT + '[box]\nenv = { TZ = "Europe/Stockholm" }\n')
        assert box.json("status")["stale"]
        done = box.pibox("up", "--json")
        assert "sleep 600" in done.stderr and "pibox recreate" in done.stderr
        assert (json.loads(done.stdout)["stale"], json.loads(done.stdout)["container"]["id"]) == (True, old)
        work.terminate()
    assert box.pibox("exec", "printenv", "TZ").stdout == "Europe/Stockholm\n"


@pytest.mark.journey
def test_grants_need_approval_and_then_hold(idle, tmp_path):
    notes = tmp_path / 'my "notes", é'
    write_files(notes, {"note": "hello"})
    lines = [
        "[box]",
        f"mounts = [{json.dumps(f'{notes}:/notes:ro')}]",
        'pass_env = ["KEY", "UNSET"]',
        'network = "none"',
    ]
    lines += ['memory = "1g"', f'env = {{ ONE = {json.dumps(AWKWARD + " ")}, TWO = "a\\nb" }}']
    idle.configure(KIT + "\n".join(lines))
    assert "pibox trust" in idle.pibox("up", status=2).stderr
    idle.pibox("exec", "true", status=125)
    assert idle.json("status")["state"] == "absent"

    idle.pibox("trust")
    script = 'cat /notes/note; touch /notes/new 2>/dev/null || echo " ro"; printenv KEY ONE TWO; '
    script += "ls /sys/class/net | grep -c eth"
    said = idle.pibox("exec", "sh", "-c", script, env={"KEY": "s3cret"}, status=1).stdout
    assert said == f"hello ro\ns3cret\n{AWKWARD} \na\nb\n0\n"
    assert idle.pibox("exec", "printenv", "KEY", env={"KEY": "changed"}).stdout == "changed\n"
    details = docker("inspect", idle.container)
    assert "s3cret" not in details
    host = json.loads(details)[0]["HostConfig"]
    assert (host["Memory"], host["Privileged"], host["CapDrop"]) == (2**30, False, ["ALL"])
    assert "NoNewPrivs:\t1" in idle.sh("cat /proc/self/status")

    notes.rename(tmp_path / "moved")
    notes.symlink_to(idle.home)
    assert "pibox trust" in idle.pibox("exec", "true", status=125).stderr, "the hot path sees the swap too"


@pytest.mark.parametrize("ids", ["501:20", "1000:100", "1000:1000", "12345:12345", "0:0"])
def test_any_host_ids(kit, project, volume, ids):
    project.root.chmod(0o777)
    script = "ssh -G x | grep -i '^userknownhostsfile'; whoami; touch /w/made; "
    script += "stat -c %u:%g /w/made ~; grep CapEff /proc/self/status"
    mounts = ["-v", f"{volume}:/home/developer", "-v", f"{project.root}:/w"]
    said = docker("run", "--rm", *run_options(*map(int, ids.split(":"))), *mounts, kit.image, "sh", "-ec", script)
    known_hosts, user, made, home, capabilities = said.splitlines()
    assert "/home/developer/.ssh/known_hosts" in known_hosts
    assert (user, made, home) == ("developer", ids, ids)
    assert ids == "0:0" or int(capabilities.split()[1], 16) == 0
    found = (project.root / "made").stat()
    assert f"{found.st_uid}:{found.st_gid}" == ids


def test_the_image_works_without_the_host_side(kit, volume):
    start = [
        "run",
        "--rm",
        "--network=none",
        "-e",
        "PIBOX_UID=77",
        "-e",
        "PIBOX_GID=77",
        "-v",
        f"{volume}:/home/developer",
        kit.image,
    ]
    assert "/opt/pi-fork" in json.loads(docker(*start, "cat", SETTINGS))["packages"]
    again = run("docker", *start, "sh", "-c", "yes | head -n 1; exit 7", status=7)
    assert (again.stdout, again.stderr) == ("y\n", ""), "a second start changes nothing, and SIGPIPE is as usual"
    assert "PIBOX_UID" in run("docker", "run", "--rm", "-e", "PIBOX_UID=me", kit.image, "true", status=2).stderr


def test_orphans_leave_no_zombie(box):
    box.pibox("exec", "sh", "-c", "(sleep 0.1 &); (sleep 0.1 &); exit 0")
    eventually(lambda: "0.1" not in box.sh("ps -eo args"))
    eventually(lambda: "Z" not in box.sh("ps -eo stat="), seconds=10)


def test_the_images_environment_is_the_same_everywhere(box):
    script = 'printf "%s|%s|" "$AWKWARD" "${PATH#/home/developer/.pi/agent/bin:}"; hello there'
    seen = {
        box.pibox("exec", "sh", "-c", script).stdout.strip(),
        box.pibox("exec", "bash", "-lc", script).stdout.strip(),
        box.pibox("shell", input=script).stdout.strip(),
        turn(box, ("bash", {"command": script}))["results"][0].strip(),
    }
    (only,) = seen
    assert only.startswith(f"{AWKWARD}|/opt/my tools/$bin:/") and only.endswith("|hello # there")


@pytest.mark.journey
def test_arguments_streams_and_status_pass_unchanged(box):
    words = ["a b", "", "$HOME", "--debug", "--", "'\"", "é\n"]
    assert box.pibox("exec", "--", "printf", "[%s]", *words).stdout == "".join(f"[{word}]" for word in words)
    data = bytes(range(256)) * 4096
    done = box.pibox("exec", "sh", "-c", "cat; echo aside >&2; exit 42", input=data, text=False, status=42)
    assert (done.stdout, done.stderr) == (data, b"aside\n")
    assert "quotes" not in box.pibox("exec", "no-such-program", status=127).stderr
    local = "mkdir -p .venv/bin; : >.venv/bin/local-tool; /opt/pibox/bin/enter - local-tool 2>&1 || rm -r .venv"
    assert "Run it as .venv/bin/local-tool" in box.sh(local)
    assert "Leave out the quotes" in box.pibox("exec", "git status", status=127).stderr
    assert box.pibox("exec", "./pibox.toml", status=126).stderr == "pibox: ./pibox.toml is not an executable file\n"
    box.pibox("exec", "false", status=1)
    assert box.pibox("pi", "--version").stdout == "1.10.0\n"
    assert box.pibox("exec", "pwd", cwd=box.root / "hooks").stdout == f"{box.root}/hooks\n"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_signals_reach_the_command(box, name):
    script = f"trap 'echo got {name}; exit 9' {name}; echo ready; while :; do sleep 0.1; done"
    with box.start("exec", "bash", "-c", script) as command:
        command.stdout.readline()
        command.send_signal(signal.Signals[f"SIG{name}"])
        assert (command.wait(60), command.stdout.read()) == (9, f"got {name}\n")


def test_a_terminal_is_asked_for_approval_and_then_given_to_the_command(idle):
    idle.configure(KIT + '[box]\nnetwork = "none"\n')
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {"TERM": "vt220"}}
    with idle.start("exec", "sh", "-c", "tty >seen; echo $TERM >>seen", **terminal) as command:
        asked = b""
        while b"[y/N]" not in asked:
            asked += os.read(ours, 4096)
        os.write(ours, b"y\n")
        assert command.wait(120) == 0
    assert b'+ box.network = "none"' in asked
    terminal, kind = (idle.root / "seen").read_text().split()
    assert terminal.startswith("/dev/pts/") and kind == "vt220"
    idle.pibox("up")


def test_the_hot_path_imports_nothing_heavy(box):
    for command in (["exec", "true"], ["up"]):
        imported = {
            line.split()[-1] for line in box.pibox(*command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
        }
        assert "pibox.cli.everyday" in imported and not imported & {"docker", "invoke", "pydantic", "jinja2", "rich"}


def test_the_host_runs_nothing_from_the_workspace(idle, tmp_path):
    ran = tmp_path / "ran"
    python = f"open({str(ran)!r}, 'a').write(__file__)\n"
    names = ["tasks.py", "conftest.py", "json.py", "invoke.py", "pytest.py", "sitecustomize.py", "checks/__init__.py"]
    write_files(idle.root, dict.fromkeys([*names, "trap.py"], python))
    write_files(
        idle.root,
        {"invoke.yaml": "tasks: {executor_class: trap.Executor}", "pytest.ini": "[pytest]\naddopts = -p trap"},
    )
    for command in ("--help", "trust", "lock", "setup", "status", "logs", "recreate", "verify", "down"):
        idle.pibox(command)
    idle.pibox("exec", "true")
    assert not ran.exists()
    subprocess.run([sys.executable, "-m", "json"], cwd=idle.root, capture_output=True)
    assert ran.exists(), "the trap is live"


def test_the_engine_may_be_named_by_a_context_alone(box, tmp_path):
    endpoint = os.environ.get("DOCKER_HOST") or docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    box.env = {name: value for name, value in box.env.items() if name not in ("DOCKER_HOST", "DOCKER_CONTEXT")}
    box.env["DOCKER_CONFIG"] = str(tmp_path)
    for name, host in (("ours", endpoint), ("dead", f"unix://{tmp_path}/no.sock")):
        docker("context", "create", name, f"--docker=host={host}", env=box.env)
    docker("context", "use", "ours", env=box.env)
    assert box.json("up")["container"]["name"] == box.container
    assert box.json("status", status=3, env={"DOCKER_CONTEXT": "unknown"})["error"]["code"] == "no-engine"
    docker("context", "use", "dead", env=box.env)
    assert box.json("up", status=3)["error"]["code"] == "no-engine"


def test_pi_gets_its_entries_back_or_a_warning(box):
    box.put(SETTINGS, {"packages": []})
    box.pibox("pi", "--version")
    assert "/opt/pi-fork" in box.settings()["packages"]
    box.put(SETTINGS, "{,}")
    assert "line 1, column 2" in box.pibox("pi", "--version").stderr


def test_a_new_clone_at_the_same_path_and_a_move(box, projects):
    copy = box.root.with_name("copy")
    shutil.copytree(box.root, copy)
    shutil.rmtree(box.root)
    copy.rename(box.root)
    assert box.json("status")["stale"] and box.json("verify", status=3)["error"]["code"] == "box-stale"
    box.pibox("exec", "test", "-f", "pibox.toml")

    moved = projects().copy_of(box)
    moved.env = box.env
    shutil.rmtree(box.root)
    assert f"pibox import {box.volume} --map {box.root}={moved.root}" in moved.pibox("up").stderr
