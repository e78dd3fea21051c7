"""box.hide, with no seal."""

from tests.support.project import docker, findings, run, write_files

SECRETS = {".env": "hunter2", "deploy/my keys/prod": "hunter2", "secrets/a": "hunter2"}
LEAKED = "grep -rl hunter2 . || true"


def inside(project, script, **options):
    return project.pibox("exec", "--", "sh", "-ec", script, **options).stdout


def test_hidden_paths_stay_hidden_or_no_command_starts(idle):
    run("git", "init", idle.root)
    write_files(idle.root, SECRETS)
    assert len(inside(idle, LEAKED).splitlines()) == 3
    write_files(idle.home, {".config/pibox/pibox.toml": '[box]\nhide = [".env"]\n'})
    idle.local('[box]\nhide = ["deploy/my keys/prod", "secrets", "later"]\n')
    assert "box.hide names later, which does not exist." in idle.json("up")["notes"]
    assert inside(idle, LEAKED) == "" and not (idle.root / "later").exists()
    assert not {".env", "deploy"} & {
        line.split("/")[0] for line in inside(idle, "git add -A; git ls-files").split("\n")
    }
    for attempt in ("mv deploy elsewhere", "mv .env other", "rm -r secrets"):
        inside(idle, attempt, status=1)
    assert "later" in findings(idle.json("verify"), "warn")["seal.hidden", "seal"]

    docker("exec", "--detach", idle.container, "sleep", "600")
    for _ in range(2):  # the second save can give the file its first inode again
        write_files(idle.root, {".env.new": "hunter2"})
        (idle.root / ".env.new").replace(idle.root / ".env")
    assert ".env" in findings(idle.json("verify", status=1), "fail")["seal.hidden", "seal"]
    for command in (["exec", "--", "touch", "ran"], ["shell"], ["pi", "--version"]):
        assert ".env, which should be hidden" in idle.pibox(*command, status=125).stderr
    idle.sh("pkill -f 'sleep 60[0]'", root=True)
    assert "no longer hidden" in idle.pibox("status").stderr
    done = idle.pibox("exec", "--", "sh", "-c", LEAKED)
    assert done.stdout == "" and f"{idle.root}/.env is no longer hidden" in done.stderr
    write_files(idle.root, {"later": "hunter2"})
    assert inside(idle, LEAKED) == "" and not (idle.root / "ran").exists()

    run("git", "-C", idle.root, "add", "secrets")
    assert "secrets/a, which git tracks" in idle.json("recreate", status=2)["error"]["message"]
