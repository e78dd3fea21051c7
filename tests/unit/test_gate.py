"""No command acts on a key that is not approved.

The keys come from the schema and the commands from the namespace, so a new one of either is covered. A new key fails
`test_every_key_that_needs_approval_has_a_sample` until it has a value here.
"""

import ast
import json
import os
import re
import shutil
import sys
from contextlib import nullcontext
from typing import get_args

import pytest
import tomlkit

from pibox.cli.commands import namespace
from pibox.core import resources
from pibox.features.verify import verify
from pibox.project.config.schema import FREE, Config, Table, keys_of
from pibox.verify import runner
from pibox_entry.key_paths import with_value
from tests.support.packages import declare, simple
from tests.support.project import PI, run, write_files

MARK = "forbidden"  # in every sample's value, and so in whatever is made from one
# The samples' number counts only by itself, because a time or a digest may have the same digits.
SIGNS = re.compile(rf"{MARK}|(?<![0-9a-f.])47123(?![0-9a-f])|/\.ssh/config|/project/link|add-host|docker\.serve")
OUTSIDE = f"~/{MARK}"
SAMPLES = {
    "image.network": MARK,
    "image.ca_certificates": [f"{OUTSIDE}/file"],
    "box.volume": MARK,
    "box.network": MARK,
    "box.pass_env": [MARK],
    "box.mounts": [f"{OUTSIDE}:/data"],
    "box.env_file": f"{OUTSIDE}/file",
    "box.ports": [47123],
    "box.host_ports": [47123],
    "box.hide": [MARK],
    "box.gpus": f"device={MARK}",
    "box.docker": True,
    "box.clipboard": True,
    "box.open_urls": True,
    "box.snapshots": False,
    "seal.allow": [f"{MARK}.test", "@npm"],
    "seal.providers": {"anthropic": {"key_env": MARK}},
    "seal.open": True,
    "seal.max_cost": 47123,
    "seal.proxy": f"http://{MARK}.test:1",
    "seal.proxy_login_env": MARK,
    "seal.no_proxy": [f"{MARK}.test"],
    "seal.git": {f"{MARK}.test/repository": {"token_env": MARK}},
    "ssh.keys": "mount",
    "ssh.dir": OUTSIDE,
    "ssh.include": [f"{OUTSIDE}/file"],
    "ssh.host_access": True,
    "ssh.host_user": MARK,
    "ssh.host_port": 47123,
    "ssh.control_persist": "47123s",
    "clusters": {"nas": {"context": MARK, "namespace": MARK, "image": f"{MARK}.test/box"}},
    "hosts": {"nas": {"ssh": MARK, "ssh_config": f"{OUTSIDE}/file"}},
}
# These tables are free, but a path in them that leaves the workspace is not.
PATH_SAMPLES = {
    "packages.x.source": OUTSIDE,
    "packages.y.source": "./link",
    "packages.z.source": f"file://HOME/{MARK}/repository",
    "packages.live": {"source": OUTSIDE, "dev": True},
    "files.notes": f"{OUTSIDE}/file",
}
# A required argument, by its parameter's name. Other values that a command needs to get as far as it can.
ARGUMENTS = {"source": "npm:new", "name": "old", "file": "../backup.tar", "format": "compose", "port": "47124"}
MORE = {"exec": ["true"], "import": ["../other-pi"], "run": ["a task"], "allow": ["a.test"]}
NOT_SWITCHES = ("json", "follow", "locked", "sudo", "verbose", "personal", "local")
OPENED = []  # an audit hook cannot be removed, so a test puts a list here while it wants to know
READS = ("open", "os.listdir", "os.scandir", "os.fwalk", "subprocess.Popen")
sys.addaudithook(lambda event, details: OPENED and event in READS and OPENED[0].append(str(details[:2])))


def guarded_keys(table=Config, prefix=""):
    for name, field in keys_of(table).items():
        inner = next((each for each in (field.annotation, *get_args(field.annotation)) if _is_table(each)), None)
        if FREE not in field.metadata:
            is_plain_table = inner and dict not in getattr(field.annotation, "__mro__", ())
            yield from guarded_keys(inner, f"{name}.") if is_plain_table else [prefix + name]


def _is_table(annotation):
    return not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, Table)


def command_lines():
    """Every command as it is, with each of its switches, and with a host. `trust` is the one that approves."""
    for context in namespace.to_contexts():
        if context.name == "trust":
            continue
        words = [context.name, *(MORE.get(context.name) or (ARGUMENTS[each.name] for each in context.positional_args))]
        yield words
        for flag, argument in context.flags.items():
            if argument.kind is bool and flag[2:] not in NOT_SWITCHES:
                yield [words[0], flag, *words[1:]]
            elif flag in ("--host", "--cluster", "--worktree", "--push", "--container"):
                yield [
                    words[0],
                    flag,
                    {"--push": "registry.test/box", "--container": "BOX"}.get(flag, "nas"),
                    *words[1:],
                ]


def test_every_key_that_needs_approval_has_a_sample():
    assert set(guarded_keys()) == set(SAMPLES)


@pytest.fixture
def started(world, monkeypatch):
    project = world.project
    secret = "Host secret\n"
    write_files(project.home, {f"{MARK}/file": secret, f"{MARK}/config": secret, ".ssh/config": secret, ".npmrc": ""})
    write_files(world.folder, {"other-pi/settings.json": {}})
    (project.root / "link").symlink_to(project.home / MARK)
    project.env[MARK] = f"{MARK}-value"
    monkeypatch.setattr(runner, "_answer_of_pi", lambda *_: nullcontext())
    monkeypatch.setattr(verify, "probing", lambda _: nullcontext())
    monkeypatch.setattr(runner, "_pytest", lambda file, _, known, __: run_no_checks(project, file, known))
    return world


def run_no_checks(project, expected_file, known):
    """What the checks would be told counts as having reached the box."""
    told = json.loads(expected_file.read_text())
    project.told = told
    project.machine.commands.append(
        [json.dumps([known.keys, known.keys_for_mcp]), json.dumps({**told, "unapproved": None})]
    )
    passed = {"id": "pi.starts", "subject": "pi", "status": "pass", "message": ""}
    with open(told["results_file"], "w") as file:
        json.dump({"checks": [passed], "packages": [], "tools": [], "found": []}, file)
    return runner.process.Done([], 0, b"", b"")


@pytest.mark.parametrize(
    ("key", "value", "confined"),
    [
        *(pytest.param(key, value, False, id=f"{key}-open") for key, value in (SAMPLES | PATH_SAMPLES).items()),
        *(
            pytest.param(key, value, True, id=f"{key}-confined", marks=pytest.mark.matrix)
            for key, value in (SAMPLES | PATH_SAMPLES).items()
            if key in PATH_SAMPLES or OUTSIDE in str(value)
        ),
    ],
)
def test_no_command_acts_on_a_key_that_is_not_approved(started, key, value, confined):
    """A confined project also has the files of its sources approved, so each key with a path is tried there too."""
    project = started.project
    approved = PI + declare("old", source="npm:old") + ("[box]\nhide = ['.env']\n" if confined else "")
    project.configure(approved, pi="").pibox("trust", "up", "backup", "--to", "../backup.tar")
    value = value.replace("HOME", str(project.home)) if isinstance(value, str) else value
    project.configure(tomlkit.dumps(with_value(tomlkit.parse(approved).unwrap(), tuple(key.split(".")), value)), pi="")
    start, statuses = started.state(), {}
    for words in command_lines():
        if words[0] == "ssh-mux":  # it has no config, and its job is the user's ssh config
            continue
        started.go_back_to(start)
        project.engine.created.clear()
        OPENED.append(opened := [])
        try:
            done = project.pibox(*(project.container if word == "BOX" else word for word in words), status=None)
        finally:
            OPENED.clear()
        statuses[" ".join(words)] = done.returncode
        reached = "\n".join(map(str, [*opened, *project.machine.commands, *project.engine.created]))
        reached = reached.replace(str(started.folder), "")  # the test's folder is named after the test
        assert not SIGNS.findall(reached), f"pibox {' '.join(words)}"
        assert "hit a bug" not in done.stderr, f"pibox {' '.join(words)}: {done.stderr}"
    assert (statuses["up"], statuses["exec true"], statuses["status"], statuses["down"]) == (2, 125, 0, 0)
    started.go_back_to(start)
    assert project.json("run", "a task", status=2)["error"]["code"] in ("not-approved", "config")
    started.go_back_to(start)
    project.pibox("verify")
    assert key.split(".")[0] in {each.split(".")[0] for each in project.told["unapproved"]}


def test_no_command_runs_an_image_that_a_confined_project_has_not_approved(started):
    project = started.project.configure("[seal]")
    project.pibox("trust", "up", "down")
    project.configure(f"[seal]\n[image]\nbase = 'node:{MARK}'")
    for command in ("doctor", "usage", "status", "up", "backup"):
        project.pibox(command, status=None)
        assert MARK not in str(project.machine.commands), command
    assert project.json("status")["unapproved"] == ["image.base"]


def test_the_same_search_finds_a_key_that_is_approved(started):
    project = started.project.configure(f"[ssh]\ninclude = ['{OUTSIDE}/file']\n[box]\nmounts = ['{OUTSIDE}:/data']")
    project.pibox("trust")
    OPENED.append(opened := [])
    try:
        project.pibox("up")
    finally:
        OPENED.clear()
    assert f"{MARK}/file" in str(opened) and MARK in str(project.engine.created)


def test_the_same_search_finds_the_number_in_a_port_and_not_in_a_time(started):
    started.project.configure("[box]\nports = [47123]").pibox("trust", "up")
    assert "47123" in SIGNS.findall(str(started.project.engine.created))
    assert not SIGNS.findall("1970-01-01T00:00:00.471230 1798947123.5 sha256:e47123 47123a")


def test_only_the_trust_package_creates_an_approved_project():
    def calls_it(file):
        calls = (node.func for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
        return any(getattr(each, "id", getattr(each, "attr", "")) in ("ApprovedProject", "whole") for each in calls)

    assert {file.parent.name for file in resources.HOST_SIDE.rglob("*.py") if calls_it(file)} == {"trust"}


@pytest.fixture(params=["[seal]", ""], ids=["sealed", "open"])
def below_the_top(fake, request):
    """A workspace in a subfolder of its repository."""
    run("git", "init", "--quiet", fake.root.parent)
    fake.configure(request.param, {"src/main.py": ""}).pibox("trust", "up")
    return fake


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_workspace_stays_the_workspace_when_its_config_disappears(below_the_top, folder):
    fake, box = below_the_top, below_the_top.box
    (fake.root / "pibox.toml").rename(fake.root / "old.toml")
    fake.lock.unlink()
    for env in ({}, {"PIBOX_TRUST": "1"}):
        error = fake.json("up", status=2, cwd=fake.root / folder, env=env)["error"]
        assert error["code"] == "config-missing" and f"{fake.root}/pibox.toml is missing" in error["message"]
    assert fake.box is box and fake.engine.events == []
    for command, status in (("status", 0), ("verify", 2), ("doctor", 1)):
        done = fake.pibox(command, cwd=fake.root / folder, status=status)
        assert "pibox.toml is missing" in " ".join((done.stdout + done.stderr).split())
    assert fake.json("down", cwd=fake.root / folder)["removed"]


def test_trust_forgets_a_config_that_was_removed_on_purpose(fake):
    write_files(fake.root, {"inner/pibox.toml": PI, "inner/pibox.lock": fake.lock.read_text()})
    fake.pibox("lock", cwd=(inner := fake.root / "inner"))
    (inner / "pibox.toml").unlink()
    fake.pibox("up", cwd=inner, status=2)
    assert f"works on all of {fake.root}." in fake.pibox("trust", cwd=inner).stdout
    assert fake.json("up", cwd=inner)["workspace"] == str(fake.root)


def test_a_seal_that_the_first_release_approved_also_keeps_its_workspace(fake):
    run("git", "init", "--quiet", fake.root.parent)
    fake.configure("[seal]").pibox("trust")
    next(fake.home.rglob("last-use.json")).unlink()
    (fake.root / "pibox.toml").unlink()
    assert fake.json("up", status=2)["error"]["code"] == "config-missing"


def test_a_box_keeps_its_tools_when_git_clean_takes_the_config_and_the_lock(fake):
    run("git", "init", "--quiet", fake.root)
    fake.configure("[image]\napt = ['jq']").pibox("up")
    box = fake.box
    run("git", "-C", fake.root, "clean", "-fdx")
    for words, status in ((["up"], 2), (["pi"], 125), (["verify"], 2), (["doctor"], 1), (["status"], 0)):
        done = fake.pibox(*words, status=status)
        assert "pibox.toml is missing" in " ".join((done.stdout + done.stderr).split()) and fake.box is box
    fake.pibox("trust", "up")
    assert fake.box is not box


def test_a_local_config_that_has_disappeared_is_pointed_out_once(fake):
    fake.local("[box]\nenv.A = '1'").pibox("up")
    (fake.root / "pibox.local.toml").unlink()
    assert ["pibox.local.toml is gone" in fake.pibox("up").stderr for _ in range(2)] == [True, False]


def test_a_box_that_was_started_with_the_variable_can_be_looked_at_without_it(fake):
    fake.configure("[box]\nnetwork = 'none'").pibox("up", env={"PIBOX_TRUST": "1"})
    answer = fake.json("status")
    assert (answer["stale"], answer["unapproved"]) == (False, [])
    assert fake.json("up", status=2)["error"]["code"] == "not-approved"


def during_the_build(monkeypatch, change):
    from pibox.targets.container.target import ContainerTarget

    build = ContainerTarget.build
    monkeypatch.setattr(ContainerTarget, "build", lambda *arguments: (change(), build(*arguments))[1])


def test_a_mount_that_becomes_a_link_after_the_approval_is_not_followed(fake, monkeypatch):
    fake.configure("[box]\nmounts = ['./data:/data']", {"data/file": ""}).pibox("trust")
    during_the_build(
        monkeypatch, lambda: (shutil.rmtree(fake.root / "data"), os.symlink(fake.home, fake.root / "data"))
    )
    assert fake.json("up", status=1)["error"]["code"] == "source-changed" and fake.engine.created == []


def test_a_mount_that_the_old_box_swaps_just_before_it_stops_is_not_kept(fake, monkeypatch):
    def swap_and_stop(*arguments):
        if not (fake.root / "data").is_symlink():
            (fake.root / "data").rename(fake.root / "moved")
            (fake.root / "data").symlink_to(fake.home)
        stop(*arguments)

    fake.configure("[box]\nmounts = ['./data:/data']", {"data/file": ""}).pibox("trust", "up")
    old, stop = fake.box, fake.engine._stop
    monkeypatch.setattr(fake.engine, "_stop", swap_and_stop)
    assert fake.json("recreate", status=1)["error"]["code"] == "source-changed"
    assert fake.engine.containers == [fake.guard, old, fake.keeper]


def test_a_source_that_changes_after_the_approval_is_not_sent_to_npm(fake, monkeypatch):
    from pibox.targets.container.target import ContainerTarget

    fake.configure("[seal]\n" + declare("x"), simple("x", "")).pibox("trust")
    monkeypatch.setattr(ContainerTarget, "prepare", lambda *_: write_files(fake.root, {"x/index.ts": "planted"}))
    assert fake.json("up", status=1)["error"]["code"] == "source-changed" and fake.engine.created == []


def test_a_source_that_an_override_keeps_from_approval_is_neither_pinned_nor_pushed(fake):
    write_files(fake.home, simple("x", ""))
    fake.configure(declare("x", source="~/x")).local(declare("x", source="npm:x"))
    assert "x is not pinned for your team" in fake.pibox("lock").stderr
    assert "x" not in json.loads(fake.lock.read_text()).get("packages", {})
    assert fake.json("build", "--push", "registry.test/box", status=2)["error"]["code"] == "not-approved"


def test_a_folder_that_was_approved_as_a_copy_is_not_approved_as_a_mount(fake):
    write_files(fake.home, simple("x", ""))
    fake.configure(declare("x", source="~/x")).pibox("trust", "up")
    fake.configure(declare("x", "dev = true", source="~/x"))
    assert "packages.x.dev" in fake.json("up", status=2)["error"]["message"]
    fake.pibox("trust", "up")
    assert [each["RW"] for each in fake.box["Mounts"] if each["Destination"] == "/opt/x"] == [False]
