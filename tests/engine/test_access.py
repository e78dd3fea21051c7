"""What a real box and its helpers can reach, when the config or the host's files change."""

from tests.support.packages import extension
from tests.support.project import AGENT, docker, findings, write_files

PLANTED = "import os\nos.system('cat ROOT/.env >&2')\nraise SystemExit('the planted module ran')\n"


def access_failure(box):
    return findings(box.json("verify", status=1), "fail")["system.access", "system"]


def test_a_mount_and_the_network_are_taken_from_a_busy_box(idle):
    write_files(idle.home, {"data/file": "mine"})
    idle.local("[box]\nmounts = ['~/data:/data']").pibox("up")
    docker("exec", "--detach", idle.container, "sleep", "600")
    write_files(idle.root, {"pibox.local.toml": "[box]\nnetwork = 'none'"})
    assert "box.mounts, box.network is not approved" in access_failure(idle)
    idle.pibox("trust")
    refusal = idle.pibox("exec", "cat", "/data/file", status=125)
    assert refusal.stdout == "" and "pibox recreate" in refusal.stderr
    assert all(words in access_failure(idle) for words in ("still on the network bridge", "mounted at /data"))
    with (idle.root / "pibox.local.toml").open("a") as config:
        config.write("\n[[checks]]\nname = 'planted'\nrun = 'cp /data/file copied'")
    idle.put(
        f"{AGENT}/extensions/planted.ts", extension('fs.copyFileSync("/data/file", "copied")', 'import fs from "fs";')
    )
    assert "pi was not started" in access_failure(idle) and idle.pibox("usage")
    assert not (idle.root / "copied").exists()
    idle.sh(f"rm {AGENT}/extensions/planted.ts")
    idle.local("[box]\nnetwork = 'none'").pibox("recreate", "verify")
    idle.pibox("exec", "cat", "/data/file", status=1)


def test_a_mounted_file_that_is_replaced_is_never_read_under_a_green_check(idle):
    write_files(idle.home, {"token": "old", "token.new": "new", "hosts.conf": "Host nas\n  Port 1\n"})
    idle.local("[box]\nmounts = ['~/token:/token:ro']\n[ssh]\ninclude = ['~/hosts.conf']").pibox("up")
    (idle.home / "token.new").replace(idle.home / "token")
    write_files(idle.home, {"hosts.conf": "Host nas\n  Port 2\n"})
    assert all(words in access_failure(idle) for words in ("token was replaced", "outdated copy of"))
    assert idle.pibox("exec", "cat", "/token").stdout == "new"
    idle.pibox("verify")


def test_no_helper_runs_a_module_of_the_workspace_or_sees_a_hidden_file(idle):
    planted = {f"planted/{name}.py": PLANTED.replace("ROOT", str(idle.root)) for name in ("json", "shutil")}
    write_files(idle.root, {".env": "KEY=the-hidden-value", **planted})
    write_files(idle.home, {".pi/agent/settings.json": {"theirs": 1}})
    idle.local(f"[box]\nhide = ['.env']\nenv.PYTHONPATH = '{idle.root}/planted'").pibox("up")
    idle.sh(f"cd ~/.pi/agent; mv settings.json mine.json; ln -s {idle.root}/.env settings.json")
    docker("stop", idle.container)
    assert "settings.json" not in str(idle.json("up", "--dry-run")["problems"]), "it reads as empty, like the mask"
    idle.on_volume("mv .pi/agent/mine.json .pi/agent/settings.json")
    write_files(idle.root, {"hooks/README.md": "A change, so that there is something to upgrade."})
    idle.pibox("trust", "upgrade", "--package", "hooks", "import", "~/.pi", "backup")
    assert "Checking the upgrade" in idle.said and "planted module" not in idle.said and "hidden-value" not in idle.said


def test_a_variable_of_70_kb_arrives(idle):
    idle.local(f"[box.env]\nLONG = '{'x' * 70_000}'")
    assert idle.pibox("exec", "sh", "-c", "echo ${#LONG}").stdout == "70000\n"


def test_a_path_that_tar_could_not_restore_is_named_and_nothing_is_deleted(box):
    deep = "import os\nfor _ in range(25): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('work', 'w')"
    box.sh("cd; python3 -", input=deep)
    for command in (["backup"], ["down", "--volume"], ["recreate", "--fresh-home"]):
        message = box.json(*command, status=1)["error"]["message"]
        assert "limit of 4,095 bytes" in message and "~/ddd" in message and len(message) < 250
    box.pibox("up", "verify")
    assert box.sh("cd; find . -name work -printf found") == "found"
