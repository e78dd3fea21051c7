"""Real services: PostgreSQL from a registry, and a server in the box's own image."""

import os
import signal

import pytest

from tests.support.project import docker, findings, run
from tests.support.servers import eventually
from tests.support.services import postgres_in, postgres_service

WEB = """[services.web]
run = 'id -un >/data/who; cat .env >/data/env; touch .git/hooks/x; exec python3 -m http.server --directory /data'
data = "/data"
ready = "test ! -e broken && curl -sf localhost:8000/who"
"""
REACH = "(: </dev/tcp/127.0.0.1/5432) && curl -sf localhost:8000/who localhost:8000/env >~/created"


def test_services_in_a_sealed_box_and_their_data(idle, image_registry, tmp_path):
    def sql(statement):
        return docker("exec", db, "psql", "-h", "localhost", "-U", "postgres", "-Atc", statement)

    def service_findings(status, exit_status):
        found = findings(idle.json("verify", status=exit_status), status)
        return {name: message for (check, name), message in found.items() if check == "services.ready"}

    db = f"{idle.container}-service-db"
    run("git", "init", idle.root)
    (idle.root / ".env").write_text("KEY=hunter2")
    box = f"[seal]\n[box]\nhide = ['.env']\non_create = ['{REACH}']\n"
    idle.local(box + postgres_service(postgres_in(image_registry)) + WEB)
    answer = idle.json("up")
    assert [each["state"] for each in answer["services"]] == ["ready", "ready"]
    assert idle.sh("cat ~/created") == "developer" and not (idle.root / ".git/hooks/x").exists()
    assert docker("exec", db, "sh", "-c", "stat -c %U /proc/1; ls /sys/class/net").split()[:2] == ["postgres", "lo"]
    assert "ready to accept connections" in idle.pibox("logs", "--service", "db").stdout
    assert set(service_findings("pass", 0)) == {"db", "web"}

    sql("create table notes as select 'first' as text")
    idle.pibox("backup", "--to", tmp_path / "box.tar")
    assert sql("update notes set text = 'second'") == "UPDATE 1"

    docker("exec", db, "sh", "-c", "kill -INT 1", status=None)
    eventually(lambda: docker("inspect", "--format={{.RestartCount}} {{.State.Status}}", db) == "1 running")
    assert idle.json("up")["container"] == answer["container"] and sql("select text from notes") == "second"
    (idle.root / "broken").touch()
    checks = {c["subject"]: c["status"] for c in idle.json("verify", status=1)["checks"] if c["id"] == "services.ready"}
    assert checks == {"db": "warn", "web": "fail"}
    (idle.root / "broken").unlink()

    assert len(idle.json("down", "--volume", "--snapshots")["volumes"]) == 4
    assert idle.container not in docker("ps", "--all") + docker("volume", "ls")
    assert idle.json("restore", tmp_path / "box.tar")["services"] == ["db", "web"]
    idle.pibox("up")
    assert sql("select text from notes") == "first"
    assert docker("exec", f"{idle.container}-service-web", "stat", "-c", "%u", "/data/who") == str(os.getuid())


@pytest.mark.journey
def test_a_service_that_exits_fails_up_with_its_last_lines_and_follows_a_restarted_box(box):
    container = box.json("status")["container"]
    box.local("[services.web]\nrun = 'echo no such table >&2; exit 1'\n")
    assert "keeps exiting. Its last lines were:\n  no such table" in box.pibox("up", status=1).stderr
    box.local("[services.web]\nrun = 'python3 -m http.server'\nready = 'curl -sf localhost:8000'\n")
    assert box.json("up")["container"] == container
    docker("restart", box.container)
    assert "before the box last started" in findings(box.json("verify", status=1), "fail")["services.ready", "web"]
    assert "pibox.toml" in box.pibox("exec", "--", "curl", "-sf", "localhost:8000").stdout


SLOW = """
[services.slow]
run = "cd /data; sh -c 'trap \\"sleep SECONDS; echo saved >>saves; exit\\" TERM; while :; do sleep 0.1; done'; true"
data = "/data"
"""


def test_a_slow_service_saves_before_a_backup_or_the_backup_fails(box, tmp_path):
    slow = f"{box.container}-service-slow"
    box.local(SLOW.replace("SECONDS", "0")).pibox("up")
    box.local(SLOW.replace("SECONDS", "12")).pibox("up")
    box.pibox("backup", "--to", tmp_path / "one.tar")
    assert run("tar", "-xOf", tmp_path / "one.tar", "services/slow/saves").stdout == "saved\n" * 2
    with box.start("backup") as backup:
        assert any("Waiting up to" in line for line in backup.stderr)
        backup.send_signal(signal.SIGINT)
        assert backup.wait(60) == 130
    assert docker("exec", slow, "cat", "/data/saves").split() == ["saved"] * 3
    box.local(SLOW.replace("SECONDS", "12") + 'stop_timeout = "1s"\n')
    assert box.json("backup", "--to", tmp_path / "two.tar", status=1)["error"]["code"] == "service-killed"
    assert not (tmp_path / "two.tar").exists() and docker("inspect", "--format={{.State.Running}}", slow) == "true"
