"""box.hide, with no seal."""

import json

import pytest

from tests.support.project import docker, findings, run, write_files
from tests.support.servers import eventually

SECRETS = {".env": "hunter2", "deploy/my keys/prod": "hunter2", "secrets/a": "hunter2"}
SAVES = [
    "echo hunter2 >.env.new; mv .env.new .env",
    "echo hunter2 >.env.swp; mv .env .env~; echo hunter2 >.env",  # vim
    "rm -r deploy secrets; mkdir -p 'deploy/my keys' secrets; echo hunter2 | tee 'deploy/my keys/prod' secrets/a",
    "echo hunter2 >later",
]
LEAKED = "grep -rl hunter2 . || true"


def inside(project, script, **options):
    return project.pibox("exec", "--", "sh", "-ec", script, **options).stdout


@pytest.mark.journey
def test_hidden_paths_stay_hidden(idle):
    run("git", "init", idle.root)
    write_files(idle.root, SECRETS)
    assert len(inside(idle, LEAKED).splitlines()) == 3
    write_files(idle.home, {".config/pibox/pibox.toml": '[box]\nhide = [".env"]\n'})
    idle.local('[box]\nhide = ["deploy/my keys/prod", "secrets", "later"]\n')
    assert "later does not exist. It will be hidden once it does." in idle.json("up")["notes"]
    assert inside(idle, LEAKED) == "" and not (idle.root / "later").exists()
    assert not {".env", "deploy"} & {
        line.split("/")[0] for line in inside(idle, "git add -A; git ls-files").split("\n")
    }
    for attempt in ("mv deploy elsewhere", "mv .env other", "rm -r secrets"):
        inside(idle, attempt, status=1)
    assert "later" in findings(idle.json("verify"), "warn")["seal.hidden", "seal"]

    docker("exec", "--detach", box := idle.container, "sleep", "600")
    started = docker("inspect", "--format={{.State.StartedAt}}", box)
    for save in SAVES * 2:  # the second save can give the file its first inode again
        run("sh", "-ec", save, cwd=idle.root)
        eventually(lambda: idle.sh(f"cd {idle.root}; {LEAKED}") == "")
    for attempt in ("mv deploy elsewhere", "mv .env other", "echo mine >.env"):
        assert idle.pibox("exec", "--", "sh", "-c", attempt, status=None).returncode in (1, 2)
    assert inside(idle, f"{LEAKED}; git add -A; git ls-files '.env*' later") == ""
    assert ("seal.hidden", "seal") in findings(json.loads(idle.pibox("verify", "--json", status=None).stdout), "pass")
    assert docker("inspect", "--format={{.State.StartedAt}}", box) == started
    assert {(idle.root / name).read_text() for name in (".env", "later")} == {"hunter2\n"}
    idle.sh("pkill -f 'sleep 60[0]'", root=True)

    run("git", "-C", idle.root, "add", "secrets")
    assert "secrets/a, which git tracks" in idle.json("recreate", status=2)["error"]["message"]
