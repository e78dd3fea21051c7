"""A native install on this machine, in a home of the tests' own."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.homes import snapshot
from tests.support.packages import KIT_FILES, declare, extension, simple, tool
from tests.support.project import ROOT, findings, package, run, write_files
from tests.support.servers import Repository
from tests.support.targets import WITH_KEY, ConvergeCases, SessionCases, Target


@pytest.fixture(scope="module")
def target(projects, caches):
    project = projects().configure(WITH_KEY, KIT_FILES)
    write_files(project.home, {"bin/hello": "#!/bin/sh\n", "bin/node": "#!/bin/sh\necho too old; exit 9\n"})
    for program in (project.home / "bin").iterdir():
        program.chmod(0o755)
    project.env |= caches | {
        "PIBOX_TRUST": "1",
        "PATH": f"{project.home}/bin:/usr/bin:/bin",
        "DOCKER_HOST": "unix:///none",
    }

    def sh(script, **options):
        return run("sh", "-ec", script, cwd=project.home, env=project.env, **options).stdout.strip()

    made = Target(project, ["--native"], sh, f"{project.home}/.local/share/pibox/native/current/opt")
    made.first = made.json("setup")
    made.root = Path(made.first["native"]["root"])
    return made


@pytest.fixture
def edited(target):
    """The config, the lock and the install are put back afterwards."""
    kept = {file: file.read_bytes() for file in target.project.root.rglob("*") if file.is_file()}
    target.pibox("up")
    yield target
    for file, content in kept.items():
        file.write_bytes(content)
    target.start_over()


def test_the_first_set_up(target):
    first = target.first
    assert {each["name"] for each in first["packages"] if not each["loaded"]} == set()
    assert {check["status"] for check in first["checks"]} == {"pass"}
    assert first["not_applied"] == ["image.run", "image.env", "image.path"]
    assert first["native"]["node"]["path"].startswith(f"{target.root}/programs/")
    script = f"node --version || true; {first['native']['launcher']} --version"
    assert target.sh(script) == "too old\n1.10.0"
    assert sorted(os.listdir(target.project.home)) == [".local", ".pi", "bin"]


class TestConverge(ConvergeCases):
    pass


class TestSession(SessionCases):
    pass


def test_a_package_that_does_not_load_is_never_switched_to(edited):
    project, before = edited.project, snapshot(edited.project.home / ".pi")
    lock, current = project.lock.read_text(), os.readlink(edited.root / "current")
    project.configure(WITH_KEY + declare("broken"), simple("broken", 'throw new Error("no good");'))
    error = edited.json("setup", status=1)["error"]
    assert error["code"] == "probe-failed" and "broken" in error["message"] and "no good" in error["message"]
    assert (project.lock.read_text(), os.readlink(edited.root / "current")) == (lock, current)
    assert snapshot(project.home / ".pi") == before and not (edited.root / "scratch").exists()


def test_an_upgrade_is_tried_on_a_copy_of_the_users_own_files(edited, tmp_path):
    repository, project = Repository(tmp_path / "tools"), edited.project
    repository.commit(simple("tools", tool("first"), folder=""))
    project.configure(WITH_KEY + declare("tools", source=repository.url))
    write_files(project.home, {"dotfiles/extensions/mine.ts": extension(tool("second", '"mine"'))})
    shutil.rmtree(project.home / ".pi/agent/extensions")
    (project.home / ".pi/agent/extensions").symlink_to(project.home / "dotfiles/extensions")
    edited.pibox("up")
    repository.commit(simple("tools", tool("second"), folder=""))
    before, lock = snapshot(project.home / "dotfiles"), project.lock.read_text()
    refused = edited.json("upgrade", "--package", "tools", status=1)["error"]
    assert refused["code"] == "upgrade-failed" and "second" in refused["message"]
    assert (snapshot(project.home / "dotfiles"), project.lock.read_text()) == (before, lock)

    (project.home / "dotfiles/extensions/mine.ts").unlink()
    assert edited.json("upgrade", "--package", "tools")["tools"] == {"added": ["second"], "removed": ["first"]}
    assert len(list((edited.root / "generations").iterdir())) == 2


def test_tools_are_on_the_agents_path_and_pi_keeps_its_node(edited):
    config = edited.project.root / "pibox.toml"
    config.write_text(config.read_text() + '[tools]\nnodejs = "20"\n')
    answer = edited.json("setup")
    assert findings(answer, "pass")["tools.runs", "nodejs"].startswith("v20.")
    assert answer["native"]["node"]["version"].startswith("24.")
    assert edited.pibox("exec", "--", "node", "--version").stdout.startswith("v20.")
    assert not (edited.project.home / ".conda").exists()


def test_each_native_check_can_fail(edited):
    opt, home = Path(edited.opt), edited.project.home
    (home / "bin/hello").rename(home / "bin/pi")
    (opt / "hooks/extensions").chmod(0o777)
    try:
        answer = edited.json("verify", status=1)
        assert "hello" in findings(answer, "fail")["system.programs", "system"]
        assert "hooks/extensions" in findings(answer, "fail")["system.vendored", "system"]
        assert f"{home}/bin/pi" in findings(answer, "warn")["system.one_pi", "system"]
    finally:
        (home / "bin/pi").rename(home / "bin/hello")
    shutil.rmtree((opt / "hooks").resolve())
    assert ("pi.loaded", "hooks") in findings(edited.json("verify", status=1), "fail")
    assert "Installing hooks\n" in edited.pibox("up").stderr


def test_another_agent_folder_the_machines_node_and_uninstall(target, projects, tmp_path):
    project, agent = projects(), tmp_path / "my agent"
    config = '[settings]\ntheme = "light"\n[files]\n".pi/agent/AGENTS.md" = "a.md"\n'
    config += '[box]\nenv = { GREETING = "it\'s $me" }\n'
    config += declare("pi-fork") + declare("linked", "link = true")
    project.configure(config, {**KIT_FILES, "a.md": "Be brief."})
    node = Path(target.first["native"]["node"]["path"])
    project.env |= {name: target.project.env[name] for name in ("XDG_CACHE_HOME", "NPM_CONFIG_CACHE")}
    project.env |= {"PI_CODING_AGENT_DIR": str(agent), "XDG_DATA_HOME": str(tmp_path / "data")}
    project.env["PATH"] = f"{project.root}/bin:{node.parent}:/usr/bin:/bin"
    write_files(project.root, {"bin/node": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (project.root / "bin/node").chmod(0o755)
    theirs = {"settings.json": b'{\n  "mine": 1\n}\n', "sessions/a.jsonl": b"{}", "auth.json": b"{}"}
    write_files(agent, theirs)
    write_files(tmp_path, {"data/pibox/backups/old.tar": ""})

    assert "pibox trust" in project.pibox("setup", "--native", status=2).stderr
    project.pibox("trust")
    answer = project.json("setup", "--native")
    assert answer["native"]["node"]["path"] == str(node) and package(answer, "pi-fork")["tools"] == ["fork"]
    assert (agent / "AGENTS.md").exists() and not (project.home / ".pi").exists() and not (tmp_path / "ran").exists()
    assert project.pibox("exec", "--native", "printenv", "GREETING").stdout == "it's $me\n"

    record = agent / "pibox/record.json"
    recorded = record.read_bytes()
    record.unlink()
    assert "nothing is removed" in project.json("uninstall", "--native", status=1)["error"]["message"]
    record.write_bytes(recorded)
    before = snapshot(agent)
    planned = project.json("uninstall", "--native", "--dry-run")
    assert snapshot(agent) == before and planned["changes"] == project.json("uninstall", "--native")["changes"]
    assert {name: text for name, text in snapshot(agent).items() if name != "models-store.json"} == theirs
    assert snapshot(tmp_path / "data") == {"pibox/backups/old.tar": b""} and not (agent / "extensions").exists()
    assert project.json("verify", "--native", status=3)["error"]["code"] == "not-installed"


def test_the_demo_with_no_engine(project, caches, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("devtools", "examples"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "tasks.py", checkout)
    variables = {"DOCKER_HOST": f"unix://{tmp_path}/none", "PIBOX_CONFIG": str(project.root / "other.toml")}
    demo = [sys.executable, checkout / "tasks.py", "demo"]
    done = run(*demo, env=project.env | caches | variables)
    assert "No Docker engine answers" in done.stderr and os.listdir(project.home) == []
    for shown in ("pi-subagents 0.88.1", "checks: 26 pass", "built-in script", "Started process greeting"):
        assert shown in done.stdout
    assert len(json.loads((checkout / ".demo/.pi/agent/settings.json").read_text())["packages"]) == 3

    with (checkout / "examples/starter/pibox.toml").open("a") as config:
        config.write(f'[[checks]]\nname = "planted"\nrun = "touch {tmp_path}/ran"\n')
    assert "not as it was shipped" in run(*demo, env=project.env | variables, status=2).stderr
    assert not (tmp_path / "ran").exists()
