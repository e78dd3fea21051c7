"""register, bin, writable and dev, and what else verify finds in pi's places."""

import os

import pytest

from pibox.project.lock.pair import current_lock
from pibox.project.trust import as_approved
from pibox.project.workspace import Workspace
from pibox.system.engine import engine_on
from pibox.system.machine import HERE
from pibox.verify.probe import Subject
from pibox.verify.runner import verify
from tests.support.model import turn
from tests.support.packages import PI, command, declare, extension, simple, tool
from tests.support.project import AGENT, SETTINGS, docker, findings, package, run_options, write_files
from tests.support.terminal import Terminal

FS = 'import fs from "node:fs"; import { execFileSync } from "node:child_process";'
SAVES = """
const beside = (name) => new URL(name, import.meta.url);
const config = JSON.parse(fs.readFileSync(beside("config.json"), "utf8"));
if (process.env.SAVE) {
    fs.writeFileSync(beside("config.json"), JSON.stringify({ saves: config.saves + 1 }));
    fs.writeFileSync(beside(`state/${config.saves}`), "");
}"""
CHILD = 'execFileSync(process.execPath, [new URL("child.mjs", import.meta.url).pathname], { encoding: "utf8" })'
FILES = {
    **simple("saver", SAVES + tool("saves", "String(config.saves)"), FS),
    "saver/config.json": {"saves": 10},
    **simple("careless", command("c") + 'if (process.env.SPILL) fs.writeFileSync("/opt/careless/own.json", "");', FS),
    **simple("parent", tool("child", CHILD), FS),
    "parent/child.mjs": f'import {{ VERSION }} from "{PI}"; console.log(VERSION, import.meta.resolve("{PI}"));',
    "kit/bin/greet": '#!/bin/sh\necho "hello $1"\n',
    "kit/extensions/never.ts": extension(tool("never")),
    **simple("live", tool("first")),
}
CONFIG = "".join(
    [
        declare("saver", 'writable = ["config.json", "state/"]'),
        declare("careless"),
        declare("parent"),
        declare("kit", "register = false", 'bin = ["bin/greet"]', 'expect.extensions = ["extensions/never.ts"]'),
        declare("live", "dev = true"),
    ]
)


@pytest.fixture(scope="module")
def built(projects):
    made = projects().configure(CONFIG, FILES)
    made.image = made.json("build")["image"]["tag"]
    return made


@pytest.fixture
def box(project, built):
    project.image = built.image
    project.copy_of(built).pibox("up")
    return project


def test_each_key_does_what_it_says(box):
    answer = box.json("verify")
    assert {check["status"] for check in answer["checks"]} == {"pass"} and answer["found"] == []
    assert (package(answer, "kit")["registered"], package(answer, "kit")["tools"]) == (False, [])
    assert package(answer, "live")["path"] == f"{box.root}/live" and "live" not in box.lock.read_text()
    calls = ("child", {}), ("bash", {"command": "greet you"}), ("read", {"path": f"{AGENT}/skills/pibox/SKILL.md"})
    child, greeting, note = turn(box, *calls)["results"]
    assert child.startswith(f"1.10.0 file:///opt/pi/node_modules/{PI}/") and greeting.strip() == "hello you"
    assert all(words in note for words in ("`/opt/saver`", "greet on PATH", "/reload", "/home/developer", "ssh"))

    box.sh("rm /opt/kit/extensions/never.ts", root=True)
    box.sh("rm -r ~/.pi/writable/saver/state")
    failed = findings(box.json("verify", status=1), "fail")
    assert "never.ts" in failed["files.present", "kit"] and "write its state/" in failed["files.present", "saver"]
    box.sh("touch /opt/kit/extensions/never.ts; sed -i '1s,.*,#!/usr/bin/env ruby,' /opt/kit/bin/greet", root=True)
    assert "needs ruby" in findings(box.json("verify", status=1), "fail")["files.present", "kit"]


def test_what_a_package_saves_beside_its_code_outlives_the_container(box):
    box.pibox("down")
    start = "SAVE=1 PI_OFFLINE=1 pi --list-models >/dev/null; cat /opt/saver/config.json; ls /opt/saver/state/"
    assert box.run_as(1234, start).stdout.split() == ['{"saves":11}10']
    assert box.run_as(1234, start).stdout.split() == ['{"saves":12}10', "11"]
    assert turn(box, ("saves", {}))["results"] == ["12"]


@pytest.mark.parametrize(("uid", "check", "status"), [(1234, "pi.loaded", "fail"), (0, "files.unwritten", "warn")])
def test_without_writable_it_is_suggested(built, monkeypatch, uid, check, status):
    for name in set(os.environ) - set(built.env):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(built.home))
    project = as_approved(Workspace(built.root, built.root / "pibox.toml"))
    container = docker("run", "-d", "--rm", "--env=SPILL=1", *run_options(uid, uid), built.image, "sleep", "600")
    try:
        subject = Subject(engine_on(HERE).exec_as((uid, uid), container), uid, uid)
        proof = verify(subject, project, current_lock(project), custom=False)
    finally:
        docker("rm", "--force", container)
    assert 'writable = ["own.json"]' in next(each["message"] for each in proof.having(status) if each["id"] == check)


def test_a_running_pi_picks_up_an_edit_and_a_new_package_on_reload(box):
    def announcing(word):
        return f'pi.on("session_start", (_, context) => context.ui.setWidget("{word}", ["{word}-is-loaded"]));'

    write_files(box.root, simple("live", announcing("before")))
    with Terminal(box, "exec", "--", "env", "PI_OFFLINE=1", "pi") as pi:
        pi.expect("before-is-loaded")
        write_files(box.root, {**simple("live", announcing("edit")), **simple("new", announcing("new"))})
        box.sh(f"pi install {box.root}/new")
        pi.type("/reload\r")
        if "new-is-loaded" not in pi.expect("edit-is-loaded"):
            pi.expect("new-is-loaded")
    assert box.json("status")["stale"] is False


def test_all_else_in_pis_places_is_reported(box):
    files = {
        "extensions/mine.ts": extension(tool("mine")),
        "extensions/old.ts.off": extension(tool("old")),
        "npm/package.json": {"dependencies": {"goals": "1", "forgotten": "1"}},
        **simple("goals", command("goal"), folder="npm/node_modules/goals/"),
        **simple("forgotten", tool("forgotten"), folder="npm/node_modules/forgotten/"),
        **simple("goals", command("goal"), folder="git/example.com/me/goals/"),
        **simple("quiet", tool("quiet"), folder="git/example.com/me/quiet/"),
    }
    box.seed({f".pi/agent/{path}": content for path, content in files.items()})
    box.sh(f"ln -s /nowhere {AGENT}/extensions/gone.ts")
    box.sh("mkdir /opt/stray; echo '{\"pi\": {}}' >/opt/stray/package.json", root=True)
    off = {"source": "git:example.com/me/quiet", **{kind: [] for kind in ("extensions", "skills", "prompts", "themes")}}
    theirs = [
        "npm:goals",
        "git:example.com/me/goals",
        "npm:absent",
        "https://me:hunter2@example.com/a/b",
        "/opt/old",
        "/opt/saver/",
        off,
    ]
    blocks = {
        "pi-fork": {"defaultEffort": "fast"},
        "quiet": {"a": 1},
        "goals": {"a": 1},
        "compaction": {},
        "extensions": ["~/no.ts"],
    }
    box.put(SETTINGS, {"packages": [*box.settings()["packages"], *theirs], **blocks})
    write_files(box.root, {".pi/extensions/theirs.ts": extension(tool("theirs"))})

    answer = box.json("verify")
    assert {(each["place"], each["source"], each["state"], *each["tools"]) for each in answer["found"]} == {
        ("local", "extensions/mine.ts", "loaded", "mine"),
        ("local", "extensions/old.ts.off", "off"),
        ("local", "extensions/gone.ts", "dead"),
        ("local", "~/no.ts", "dead"),
        ("git", "https://***@example.com/a/b", "dead"),
        ("npm", "npm:goals", "loaded"),
        ("npm", "npm:absent", "dead"),
        ("npm", f"{AGENT}/npm/node_modules/forgotten", "unregistered"),
        ("git", "git:example.com/me/goals", "duplicate"),
        ("git", "git:example.com/me/quiet", "off"),
        ("opt", "/opt/old", "dead"),
        ("opt", "/opt/saver/", "duplicate"),
        ("opt", "/opt/stray", "unregistered"),
    }
    warned = findings(answer, "warn")
    assert 'configures "pi-fork", "quiet", but' in warned["places.configured", "places"]
    assert "/opt/stray is unregistered" in warned["places.entries", "places"]
    assert ".pi/extensions" in findings(answer, "skip")["places.project", "places"]
    box.sh(f"test ! -e {AGENT}/trust.json")

    box.put(f"{AGENT}/trust.json", {str(box.root): True})
    assert [each["tools"] for each in box.json("verify")["found"] if each["place"] == "project"] == [["theirs"]]
