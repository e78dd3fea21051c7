"""An idle `up` answers from its cache, and only while nothing that the full path reads has changed."""

import json
import os
import re
import sys
from importlib import import_module
from operator import attrgetter

import pytest

from pibox.core import resources
from pibox.project.workspace import find_workspace
from pibox.targets.container import instance
from tests.support.packages import declare, simple
from tests.support.project import run, write_files

CONFIG = "[files]\n'.pi/agent/AGENTS.md' = 'notes.md'\n'.pi/agent/skills' = 'skills'\n"
OPENED = []  # an audit hook cannot be removed, so a test puts a list here while it wants to know
sys.addaudithook(lambda event, details: event == "open" and OPENED and OPENED[0].append(str(details[0])))


def was_cached(fake):
    """Only the full path uses the engine's API."""
    return not any(command[0] == "api" for command in fake.machine.commands)


@pytest.fixture
def started(fake):
    fake.configure(CONFIG, {"notes.md": "Be brief.", "skills/one/SKILL.md": "One.", "src/main.py": ""}).pibox("up")
    return fake


def test_the_cached_answer_is_the_full_one_and_costs_two_engine_calls(fake):
    fake.local("[box]\nhide = ['absent']").pibox("lock")
    full = fake.json("up")
    assert not was_cached(fake) and full["notes"]
    assert fake.json("up") == full and was_cached(fake)
    assert [command[1] for command in fake.machine.commands if command[0] == "docker"] == ["inspect", "exec"]


def test_work_in_the_project_keeps_the_cache(started):
    write_files(started.root, {"src/main.py": "print()", "README.md": "New."})
    started.pibox("up")
    assert was_cached(started)


@pytest.mark.parametrize(
    "files",
    [
        {"pibox.toml": f"[pi]\nversion = '1.10.0'\n{CONFIG}# A comment.\n"},
        {"pibox.local.toml": ""},
        {"../home/.config/pibox/pibox.toml": ""},
        {"../home/.gitconfig": "[user]\nname = Someone\n"},
        {"notes.md": "Be short."},
        {"skills/one/SKILL.md": "Two."},
        {"skills/two/SKILL.md": "Two."},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_changed_input_is_noticed_once(started, files):
    write_files(started.root, files)
    for expected in (False, True):
        started.pibox("up")
        assert was_cached(started) == expected


def test_a_link_an_included_git_config_and_a_newly_tracked_file_are_noticed(fake):
    run("git", "init", "--quiet", fake.root)
    write_files(fake.home, {".gitconfig": "[include]\npath = more\n", "more": "[user]\nname = One\n"})
    fake.configure(CONFIG, {"notes.md": "", "skills/one/SKILL.md": "", "skills/two/SKILL.md": "", ".env": ""})
    (link := fake.root / "skills/link").symlink_to("one")
    fake.local("[box]\nhide = ['.env']").pibox("up")
    for change in (lambda: run("ln", "-sfn", "two", link), lambda: write_files(fake.home, {"more": "[user]\nname=2"})):
        fake.pibox("up")
        assert was_cached(fake)
        change()
        fake.pibox("up")
        assert not was_cached(fake)
    run("git", "-C", fake.root, "add", ".env")
    assert "which git tracks" in fake.pibox("up", status=2).stderr


def test_a_second_up_repeats_the_warnings(fake):
    fake.local("[box]\nenv_file = 'absent.env'\n[seal.providers.anthropic]")
    assert all("absent.env" in fake.pibox("up").stderr for _ in range(3))


def test_the_full_path_records_every_file_and_variable_that_it_reads(fake, monkeypatch):
    """So nobody has to keep a list. If this fails, read that file or variable through pibox.core.inputs."""
    write_files(fake.home, {".ssh/config": "Include more", ".ssh/more": "Host nas", ".pip/pip.conf": "", "keys": "A=1"})
    write_files(fake.home, {".npmrc": "registry=http://npm.example.com/${SCOPE}", "ca.pem": ""})
    fake.configure(CONFIG + declare("x"), {"notes.md": "", "skills/one/SKILL.md": "", **simple("x", "")})
    fake.local(
        "[box]\nenv_file = '~/keys'\n[ssh]\nkeys = 'mount'\n[seal]\nallow = ['@npm', '@pip']\nproviders.anthropic = {}"
    )
    env = {"PIP_INDEX_URL": "http://pip.example.com", "SSL_CERT_FILE": f"{fake.home}/ca.pem"}
    fake.pibox("up", env=env)
    (cache,) = fake.home.rglob("up-cache.json")
    cache.unlink()
    opened, asked, get = [], set(), type(os.environ).__getitem__

    def note_variable(environ, name):
        caller = sys._getframe(2 if sys._getframe(1).f_code.co_name in ("get", "__contains__") else 1)
        if caller.f_code.co_filename.startswith(str(resources.HOST_SIDE)):
            asked.add(name)
        return get(environ, name)

    monkeypatch.setattr(type(os.environ), "__getitem__", note_variable)
    OPENED.append(opened)
    try:
        fake.pibox("up", env=env)
    finally:
        OPENED.clear()
    calls = [json.loads(call)[2:] for call in json.loads(cache.read_text())["inputs"]]
    files, trees = ({call[1] for call in calls if call[0] == kind} for kind in ("fingerprint", "_tree_fingerprint"))
    users = {path for path in opened if path.startswith(str(fake.root.parent)) and "/pibox/" not in path}
    assert len(users) > 8 and {path for path in users - files if not path.startswith(tuple(trees))} == set()
    # Every command reads these, also on the fast path: they choose and check the workspace, and find the engine.
    always_read = {"PIBOX_CONFIG", "PATH"}
    assert asked - {call[1] for call in calls if call[0] == "_variable"} == always_read
    assert "PIP_INDEX_URL" in asked


def test_a_changed_lock_variable_or_repository_is_noticed(started):
    started.lock.write_text(json.dumps(json.loads(started.lock.read_text())))
    started.pibox("up")
    assert not was_cached(started)
    run("git", "init", "--quiet", started.root)
    started.pibox("up")
    assert not was_cached(started)
    started.pibox("up", env={"PIBOX_BASE": "node:25"})
    assert not was_cached(started)


@pytest.mark.parametrize("variable", ["PIBOX_ENGINE", "PATH"])
def test_the_cache_of_one_engine_is_not_used_for_another(fake, tmp_path, monkeypatch, variable):
    def path_with(program):
        write_files(tmp_path / program, {program: ""})
        (tmp_path / program / program).chmod(0o755)
        return str(tmp_path / program)

    monkeypatch.setenv("PIBOX_ENGINE", fake.env.pop("PIBOX_ENGINE") * (variable == "PIBOX_ENGINE"))
    fake.env["PATH"] = f"{path_with('docker')}:{os.environ['PATH']}"
    fake.pibox("up")
    monkeypatch.setenv("PATH", fake.env["PATH"])
    assert instance.cached(find_workspace())
    monkeypatch.setenv(variable, {"PIBOX_ENGINE": "podman", "PATH": path_with("podman")}[variable])
    assert instance.cached(find_workspace()) is None


def test_a_base_that_is_built_again_on_this_engine_is_followed(fake):
    fake.configure("[image]\nbase = 'mine:dev'")
    for image_id in ("sha256:1", "sha256:2"):
        fake.engine.pulled["mine:dev"] = image_id
        fake.pibox("up")
        assert ("create", f"{fake.container}-next") in fake.engine.events
        fake.pibox("up")
        assert was_cached(fake)


def test_a_restart_of_the_box_or_a_stopped_relay_is_noticed(fake):
    fake.local("[box]\nports = [3000]").pibox("up")
    fake.engine.cli("stop", f"{fake.container}-outer")
    fake.pibox("up")
    assert fake.engine.container(f"{fake.container}-outer")["State"]["Running"]
    fake.engine.cli("stop", fake.container)
    fake.engine.cli("start", fake.container)
    fake.pibox("up")
    assert ("start", f"{fake.container}-inner") in fake.engine.events


def test_a_withdrawn_approval_is_noticed(fake):
    fake.local("[box]\npass_env = ['KEY']").pibox("up")
    (approvals,) = fake.home.rglob("approved.json")
    approvals.unlink()
    assert fake.json("up", status=2)["error"]["code"] == "not-approved"


def test_a_box_that_is_out_of_date_is_never_cached(started):
    started.engine.work[started.box["Id"]] = "pi"
    started.configure("[box]\nmemory = '1g'")
    assert [started.json("up")["stale"] for _ in range(2)] == [True, True]


@pytest.mark.parametrize("content", ["", "{", "{}", "[]", "null"])
def test_a_damaged_cache_is_ignored(started, content):
    (cache,) = started.home.rglob("up-cache.json")
    cache.write_text(content)
    assert started.json("up")["state"] == "running" and not was_cached(started)


def test_checking_an_input_imports_nothing_slow():
    """This covers the inputs of a build too, which are cached only by the `up` that has built."""
    modules = set()
    for file in resources.HOST_SIDE.rglob("*.py"):
        for name in re.findall(r"inputs\.(?:read\(|record_on\(|read_on\(\s*[\w.]+, )([\w.]+)", file.read_text()):
            own = ".".join(file.relative_to(resources.HOST_SIDE.parent).with_suffix("").parts)
            modules.add(attrgetter(name)(import_module(own.removesuffix(".__init__"))).__module__)
    loaded = run(sys.executable, "-c", f"import sys, {', '.join(modules)}; print(*sys.modules)").stdout.split()
    assert len(modules) > 3 and not {"pydantic", "jinja2", "rich", "invoke", "docker"} & set(loaded)


@pytest.mark.parametrize("module", ["command.hosts", "targets.native.target"])
def test_a_native_host_is_reached_without_importing_the_docker_sdk(module):
    loaded = run(sys.executable, "-c", f"import sys, pibox.{module}; print(*sys.modules)").stdout.split()
    assert not {"docker", "rich"} & set(loaded)


def test_the_list_of_commands_imports_none_of_their_work():
    loaded = run(sys.executable, "-c", "import sys, pibox.cli.invoke_program; print(*sys.modules)").stdout.split()
    assert not {"pydantic", "jinja2", "rich", "docker", "cryptography"} & set(loaded)
