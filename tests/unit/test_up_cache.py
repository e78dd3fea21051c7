"""An idle `up` answers from its cache, and only while nothing that the full path reads has changed."""

import json

import pytest

from tests.support.project import run, write_files

CONFIG = "[files]\n'.pi/agent/AGENTS.md' = 'notes.md'\n'.pi/agent/skills' = 'skills'\n"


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
    assert [command[1] for command in fake.machine.commands if command[0] == "docker"] == ["container", "exec"]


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


def test_a_changed_lock_variable_or_repository_is_noticed(started):
    started.lock.write_text(json.dumps(json.loads(started.lock.read_text())))
    started.pibox("up")
    assert not was_cached(started)
    run("git", "init", "--quiet", started.root)
    started.pibox("up")
    assert not was_cached(started)
    started.pibox("up", env={"PIBOX_BASE": "node:25"})
    assert not was_cached(started)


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
    (cache,) = started.home.rglob("shortcut.json")
    cache.write_text(content)
    assert started.json("up")["state"] == "running" and not was_cached(started)
