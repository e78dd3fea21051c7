"""Starts on what users really have on their volumes, proven by real pi."""

import json
import subprocess

import pytest

from pibox.system import conda
from tests.support.packages import KIT, extension, simple, tool
from tests.support.project import AGENT, FIXTURES, SETTINGS, docker, findings, package, run, write_files
from tests.support.servers import eventually
from tests.support.targets import ConvergeCases, Target

TRUST = {"PIBOX_TRUST": "1"}
LISTING = "find . -path ./.pi/agent/pibox -prune -o -type f ! -name 'settings.json' -print | sort"


def copy_of_fork(folder):
    return simple("pi-fork", tool("fork", '"the old copy"'), folder=f"{folder}/")


@pytest.mark.journey
def test_every_kind_of_copy_at_once_and_back_again(idle):
    theirs = [
        {"source": "npm:pi-fork@1.0.0", "prompts": []},
        "git:github.com/someone/pi-fork",
        "../../src/fork",
        "npm:pi-aliases@0.0.1",
        "/gone",
    ]
    files = {".pi/agent/settings.json": {"packages": theirs}, ".pi/agent/extensions/todo.ts": extension(tool("todo"))}
    for folder in (".pi/agent/npm/node_modules/pi-fork", ".pi/agent/git/github.com/someone/pi-fork", "src/fork"):
        files |= copy_of_fork(folder)
    idle.seed(files | copy_of_fork(".pi/agent/extensions/fork"))
    before = set(idle.on_volume(LISTING).split())
    control = "HOME=$PWD PI_OFFLINE=1 pi --no-session -p /x 2>&1 </dev/null || true"
    assert "conflicts with" in idle.on_volume(control, "--tmpfs=/tmp"), "as they are, the copies stop pi"
    idle.on_volume("chown -R $(stat -c %u:%g .) .")

    planned, up = idle.json("up", "--dry-run"), idle.json("up")
    assert (planned["state"], planned["steps"], planned["changes"]) == ("absent", ["create the box"], up["changes"])
    for named in (
        "npm:pi-fork@1.0.0",
        "someone/pi-fork",
        "src/fork",
        "pi-aliases@0.0.1",
        "fork/index.ts",
        "todo.ts",
        "/gone",
    ):
        assert any(named in note for note in up["notes"])
    answer = idle.json("verify")
    assert (package(answer, "pi-fork")["tools"], package(answer, "linked")["tools"]) == (["fork"], ["todo"])
    assert {"source": "/opt/pi-fork", "prompts": []} in idle.settings()["packages"]
    assert before <= set(idle.on_volume(LISTING).split())

    idle.configure("")
    planned = idle.json("up", "--dry-run")
    assert "build the image" in planned["steps"] and "unregister /opt/pi-fork" in planned["changes"]
    assert "/opt/hooks" in idle.settings()["packages"]
    idle.pibox("up")
    assert idle.settings() == {"packages": theirs}
    assert idle.sh(f"find {AGENT} -type l") == f"{AGENT}/skills/pibox"


class TestConverge(ConvergeCases):
    @pytest.fixture(scope="class")
    @classmethod
    def target(cls, projects, kit):
        box = projects().copy_of(kit)
        box.pibox("up")
        return Target(box, [], lambda script, **options: box.sh(f"cd; {script}", **options), "/opt")


def test_the_health_check_fails_until_the_settings_are_mended(idle):
    idle.seed({".pi/agent/settings.json": "[]"})
    answer = idle.json("up", status=1)
    assert "line 1, column 1" in answer["error"]["message"] and answer["state"] == "running"
    idle.sh("test ! -e /dev/shm/pibox/ready")
    idle.put(SETTINGS, {"a": 1})
    idle.pibox("up")
    idle.sh("test -e /dev/shm/pibox/ready")


def test_a_single_file_mount_survives(idle, tmp_path):
    file = tmp_path / "settings.json"
    file.write_bytes(b'\xef\xbb\xbf{\r\n  "mine": 1\r\n}\r\n')
    inode = file.stat().st_ino
    idle.configure(KIT + f'[box]\nmounts = ["{file}:~/.pi/agent/settings.json"]\n').pibox("setup", env=TRUST)
    assert (file.stat().st_ino, json.loads(file.read_text())["mine"]) == (inode, 1)
    assert "/opt/pi-fork" in json.loads(file.read_text())["packages"]
    assert idle.json("up", env=TRUST)["changes"] == []


def test_a_read_only_folder_and_a_full_disk_are_named(idle):
    idle.seed({".pi/agent/settings.json": '{"mine": 1}'}, owner="1234:1234")
    idle.on_volume("chmod 555 .pi/agent")
    done = idle.run_as(1234, f"cat {SETTINGS}; ls -A {AGENT}")
    assert done.stdout == '{"mine": 1}settings.json\n' and "read-only" in done.stderr

    fill = f"""mkdir -p {AGENT}; printf '{{"mine": 1}}' >{SETTINGS}; cat /dev/zero >/home/developer/filler 2>&- || true
        exec /opt/pibox/bin/entrypoint sh -c 'cat {SETTINGS}; find {AGENT} -type f -size +0 -printf " %f"'"""
    small = ["--tmpfs=/home/developer:size=64k", "--entrypoint=sh"]
    done = run("docker", "run", "--rm", "--network=none", *small, idle.image, "-ec", fill)
    assert done.stdout == '{"mine": 1} settings.json' and "the disk is full" in done.stderr


WRITER = """
const pi = await import("/opt/pi/node_modules/@earendil-works/pi-coding-agent/dist/core/settings-manager.js");
const fs = await import("node:fs");
const storage = new pi.FileSettingsStorage("/", "/home/developer/.pi/agent");
console.log("writing");
let written = 0;
while (!fs.existsSync("/home/developer/stop")) {
  try {
    storage.withLock("global", (text) => {
      const settings = JSON.parse(text);
      return JSON.stringify({ ...settings, count: settings.count + 1, packages: settings.packages?.slice(0, 2) });
    });
    written += 1;
  } catch (error) {
    if (error.code !== "ELOCKED") throw error;
  }
  await new Promise((resolve) => setTimeout(resolve, 2));
}
console.log(written);
"""


def test_ten_starts_while_pi_writes(idle):
    """pi's own storage code counts, and keeps dropping entries so that every start has something to write."""
    idle.seed({".pi/agent/settings.json": {"count": 0}}, owner="1000:1000")
    start = ["docker", "run", "--rm", "--network=none", f"--volume={idle.volume}:/home/developer"]
    node = [*start, "--user=1000:1000", "--entrypoint=node", idle.image, "--input-type=module", "-e", WRITER]
    with subprocess.Popen(node, stdout=subprocess.PIPE, text=True) as writer:
        try:
            assert writer.stdout.readline() == "writing\n"
            ready = [*start, idle.image, "test", "-e", "/dev/shm/pibox/ready"]
            starts = [subprocess.Popen(ready, stderr=subprocess.DEVNULL) for _ in range(10)]
            assert [each.wait(300) for each in starts] == [0] * 10
        finally:
            idle.on_volume("touch stop")
        written = int(writer.stdout.read())
    settings = json.loads(idle.run_as(1000, f"cat {SETTINGS}").stdout)
    assert settings["count"] == written > 10
    assert len(settings["packages"]) == len({json.dumps(entry) for entry in settings["packages"]}) == 5


KILLS = """
import itertools, os, subprocess, sys
sys.path += ["/opt/pibox/lib", "/fixtures"]
import hashlib, killer
from pibox_entry import start

def shell(script):
    return subprocess.run(["sh", "-ec", script], cwd="/home/developer", check=True, capture_output=True).stdout

def outcome():
    shell("touch -c -d @0 .pi/agent/settings.json.lock")
    assert not killer.killed_at(10**9, lambda: start.main(["test", "-e", "/dev/shm/pibox/ready"]))
    return shell("find . ! -name '*.pibox-draft' -printf '%p %U %l\\\\n' | sort; cat .pi/agent/*.* .pi/agent/pibox/*")

seed = "rm -rf .pi; mkdir -p .pi/agent; echo '{\\"packages\\": [\\"npm:pi-fork\\"]}' >.pi/agent/settings.json"
shell(seed)
expected = outcome()
for number in itertools.count():
    shell(seed)
    if not killer.killed_at(number, lambda: start.main(["true"])):
        break
    assert outcome() == expected, number
print(number)
"""


def test_the_real_entrypoint_is_killed_at_each_write(idle):
    options = [f"--volume={FIXTURES}:/fixtures:ro", "--env=PIBOX_UID=1234", "--env=PIBOX_GID=1234"]
    assert int(idle.on_volume("python3 -B -", *options, input=KILLS)) > 40


def test_ownership_is_repaired_where_pi_needs_it_and_nowhere_else(idle, tmp_path):
    write_files(tmp_path, {"host/file": "the host's"})
    idle.seed({".pi/agent/sessions/--w--/a.jsonl": "", "big/file": ""}, owner="1234:1234")
    idle.on_volume("""
        umask 077; echo {} >.pi/agent/auth.json; touch .pi/agent/sessions/--w--/b.jsonl
        mkdir -p .pi/agent/npm/a/b; touch .pi/agent/npm/a/b/c
        ln -s /etc .pi/agent/etc; ln -s /home/developer/big .pi/big
        cd big; seq 100000 | xargs touch
    """)
    mounts = [
        f"--volume={tmp_path}/host:/home/developer/{place}" for place in (".config/my tool/data", ".pi/agent/skills/x")
    ]
    script = """cd; touch '.config/my tool/beside' .config/beside .pi/agent/skills/beside
        find .pi -path .pi/agent/skills/x -prune -o ! -uid 1234 -print; stat -c %u /etc/passwd big/1"""
    owner = (tmp_path / "host").stat().st_uid, (tmp_path / "host/file").stat().st_uid
    done = idle.run_as(1234, script, *mounts)
    assert done.stdout == "0\n0\n" and "make the box's user the owner" in done.stderr
    assert ((tmp_path / "host").stat().st_uid, (tmp_path / "host/file").stat().st_uid) == owner

    other = idle.run_as(4321, f"cat {AGENT}/auth.json; touch {AGENT}/sessions/--w--/a.jsonl")
    assert other.stdout == "{}\n" and "belonged to uid 1234" in other.stderr


def test_an_older_pi_or_node_first_on_the_path(idle):
    conda.install(idle.root / "node20", str(idle.root / "node20"), "nodejs=20")
    idle.pibox("up")
    script = 'export PATH="$PWD/node20/bin:$PATH"; node --version; pi --version'
    node, pi = idle.pibox("exec", "sh", "-ec", script).stdout.split()
    assert node.startswith("v20.") and pi == "1.10.0"
    idle.put("~/.npm-global/bin/pi", "#!/bin/sh\necho 0.50.0\n")
    idle.sh("""chmod +x ~/.npm-global/bin/pi; echo 'PATH=~/.npm-global/bin:$PATH' >~/.profile""")
    assert ".npm-global/bin/pi" in findings(idle.json("verify", status=1), "fail")["system.one_pi", "system"]


def test_links_that_are_off_or_gone(box):
    box.sh(f"cd {AGENT}/extensions; mv todo.ts todo.ts.off")
    box.pibox("recreate")
    answer = box.json("verify")
    assert "todo" in findings(answer, "warn")["links.loaded", "linked"] and package(answer, "linked")["tools"] == []
    box.sh(f"rm {AGENT}/extensions/watch.ts")
    assert "watch" in findings(box.json("verify", status=1), "fail")["links.loaded", "linked"]
    assert box.json("up")["changes"] == ["link extensions/watch.ts to /opt/linked/extensions/watch.ts"]


def test_settings_shows_the_difference_and_resets_it(box):
    assert "Nothing differs" in box.pibox("settings").stdout
    box.put(SETTINGS, box.settings() | {"theme": "mine", "pi-fork": {"other": 1}})
    box.put(f"{AGENT}/AGENTS.md", "Be thorough.")
    box.pibox("recreate")
    states = {row["key"]: (row["state"], row["value"]) for row in box.json("settings")["defaults"]}
    assert states == {
        "theme": ("edited", '"mine"'),
        "pi-fork.defaultEffort": ("deleted", None),
        "~/.pi/agent/AGENTS.md": ("edited", None),
    }
    assert "The defaults are: theme" in box.pibox("settings", "--reset", "theme", "--reset", "thme", status=2).stderr
    assert box.settings()["theme"] == "mine"
    box.pibox("settings", "--reset", "pi-fork", "--reset", ".pi/agent/AGENTS.md")
    assert (box.settings()["theme"], box.settings()["pi-fork"]) == ("mine", {"other": 1, "defaultEffort": "balanced"})
    assert box.sh(f"cat {AGENT}/AGENTS.md {AGENT}/AGENTS.md.before-reset") == "Be brief.\nBe thorough."


def test_two_images_are_never_live_on_one_volume(box, projects):
    other = projects("other").configure(f'[box]\nvolume = "{box.volume}"\n')
    other.env |= TRUST
    other.image = other.json("build")["image"]["tag"]
    try:
        plain = ["run", "--rm", "--network=none", f"--volume={box.volume}:/home/developer", other.image, "true"]
        assert "or another seal is running" in run("docker", *plain, status=1).stderr
        with box.start("exec", "sh", "-c", "echo working; exec sleep 600") as work:
            work.stdout.readline()
            assert box.container in other.json("up", status=1)["error"]["message"]
            work.terminate()
        assert "/opt/pi-fork" in box.settings()["packages"]
        other.pibox("up")
        assert box.json("status")["state"] == "stopped" and other.settings()["packages"] == []
        box.pibox("up", "verify")
        eventually(lambda: docker("inspect", "--format={{.State.Running}}", other.container) == "false")
    finally:
        other.remove()


def test_a_write_that_fails_is_never_reported_as_done(idle):
    idle.seed({".pi/agent/skills": "a file where a folder must go"})
    up = idle.json("up", status=1)
    assert "in the way of a folder" in up["error"]["message"] and not any("skills" in each for each in up["changes"])
    assert idle.json("status", status=1)["problems"] == up["problems"]
    assert "skills/linked" in findings(idle.json("verify", status=1), "fail")["system.ready", "system"]
