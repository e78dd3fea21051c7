"""private, on_create, env_file and limits."""

import json
import os
import shutil

import pytest

from tests.support.project import docker, findings, write_files


def inside(project, script, **options):
    return project.pibox("exec", "--", "sh", "-ec", script, **options).stdout


def test_a_private_folder_is_the_boxs_own(idle):
    write_files(idle.root, {"node_modules/hosts": ""})
    idle.local('[box]\nprivate = ["node_modules", "web app/a,b"]\ncpus = 0.5\n')
    assert inside(idle, "ls node_modules; touch node_modules/boxs 'web app/a,b/x'") == ""
    assert os.listdir(idle.root / "node_modules") == ["hosts"] and os.listdir(idle.root / "web app/a,b") == []
    assert (idle.root / "web app/a,b").stat().st_uid == os.getuid()
    assert docker("inspect", "--format={{.HostConfig.NanoCpus}}", idle.container) == "500000000"
    (below := idle.root / "node_modules/below").mkdir()
    assert inside(idle, "pwd; mkdir below", cwd=below) == f"{below.parent}\n"
    assert inside(idle, "pwd; rmdir ../below", cwd=below) == f"{below}\n"
    shutil.rmtree(idle.root / "node_modules")
    write_files(idle.root, {"node_modules/hosts-again": ""})
    assert inside(idle, "ls node_modules") == "boxs\n"

    (idle.root / "out").symlink_to(idle.home)
    assert "link" in idle.local('[box]\nprivate = ["out/new"]\n').json("up", status=2)["error"]["message"]
    assert not (idle.home / "new").exists()
    refused = idle.local('[box]\ngpus = "all"\n').json("up", status=1)["error"]["message"]
    assert "gpu" in refused and idle.json("status")["state"] == "running"

    gone = idle.json("down", "--volume", "--snapshots")
    assert len(gone["volumes"]) == 4 and docker("volume", "ls", "--quiet", f"--filter=name={idle.container}") == ""
    idle.pibox("restore", gone["backup"]["file"])


@pytest.mark.journey
def test_on_create_runs_once_gets_no_keys_and_is_tried_again(idle):
    commands = ['echo "first$KEY$FILED" >>log; cat', "test -e go | cat", "echo third >>log"]
    write_files(idle.root, {".env": "FILED=secret\n"})
    idle.local(f'[box]\non_create = {json.dumps(commands)}\npass_env = ["KEY"]\nenv_file = ".env"\n').env["KEY"] = "k"
    assert "`test -e go | cat` exited with status 1" in idle.json("up", status=1)["error"]["message"]
    assert set(findings(idle.json("verify", status=1), "fail")) == {("system.ready", "system")}
    assert inside(idle, "touch go; cat", input="mine") == "mine"
    assert inside(idle, "cat log") == "first\nthird\n"
    docker("stop", idle.container)
    assert inside(idle, "cat log") == "first\nthird\n"
    idle.pibox("recreate")
    assert (idle.root / "log").read_text() == "first\nthird\n" * 2


def test_an_env_file_is_for_the_box_alone(idle):
    text = "\ufeffexport A=\"two\\nlines é\"\r\n# note\r\nB='$(id) ${A}'\r\nDOCKER_HOST=unix:///none\r\nKEY=filed\r\n"
    write_files(idle.root, {".env": text})
    idle.local('[box]\nenv_file = ".env"\npass_env = ["KEY"]\n')
    show = 'printf "%s|" "$A" "$B" "$DOCKER_HOST" "$KEY"'
    assert inside(idle, show) == "two\nlines é|$(id) ${A}|unix:///none|filed|"
    assert "filed" not in docker("inspect", idle.container)
    write_files(idle.root, {".env": "A=new\n"})
    assert inside(idle, show, env={"KEY": "passed"}) == "new|||passed|"
    write_files(idle.root, {".env": "A=1\n\nhunter2 again\n"})
    said = idle.pibox("exec", "--", "true", status=125).stderr
    assert ".env:3" in said and "hunter2" not in said
    write_files(idle.home, {"credentials": "A=mine\n"})
    (idle.root / ".env").unlink()
    (idle.root / ".env").symlink_to(idle.home / "credentials")
    assert "pibox trust" in idle.pibox("exec", "--", "true", status=125).stderr
