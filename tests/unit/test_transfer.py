"""Import's two ends, joined without a container."""

import io
import json
import os

import pytest

from pibox_entry.models import converge_models
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.receive import Receiver
from pibox_entry.transfer.rehearsal import copy_for_rehearsal
from pibox_entry.transfer.send import Sender
from tests.support.homes import Home, image, snapshot
from tests.support.packages import simple
from tests.support.project import write_files

BODY = '{"type":"message","text":"in /old/app, 1.0"}\n{"cut short'


def transcript(cwd, **more):
    return json.dumps({"type": "session", "cwd": cwd, **more}) + "\n" + BODY


@pytest.fixture
def source(tmp_path):
    made = Home(tmp_path, "source")
    files = {
        "sessions/--old-app--/a.jsonl": transcript("/old/app"),
        "sessions/--old-app--/a/child.txt": "belongs to a",
        "sessions/--old-app-sub--/b.jsonl": transcript(
            "/old/app/sub", parentSession="/Users/me/.pi/agent/sessions/--old-app--/a.jsonl"
        ),
        "sessions/--old-apple--/c.jsonl": transcript("/old/apple"),
        "skills/s/SKILL.md": "skill",
        "auth.json": {"anthropic": {"type": "oauth", "refresh": "ONCE"}, "openai": {"type": "api_key", "key": "k"}},
        "mcp-auth.json": "ONCE",
        "auth copy.json": {"anthropic": {"refresh": "ONCE"}},
        "../agent-old/logins": {"refresh_token": "ONCE"},
        "skills/s/deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nprivate",
        "npm/node_modules/x/binary": "for a Mac",
        "trust.json": {"/old/app": True},
        "settings.json": {
            "shellPath": "/opt/homebrew/bin/bash",
            "theme": "light",
            "nested": {"a": 1},
            "packages": ["npm:x@2", "npm:y", "/old/app/tools"],
        },
        "../../.agent/agent-handoff/-old-app/main/meta.json": {"projectPath": "/old/app", "branch": "main"},
        "../../.agent/agent-handoff/-old-app/main/handoff.md": "goal",
        "../../.ssh/id": "PRIVATE",
    }
    write_files(made.agent, files)
    return made


def transfer(source, home, *, confined=False, dry_run=False):
    stream = io.BytesIO()
    Sender(str(source), [["/old/app", "/new/my app"], ["/unused", "/x"]], home.places.home, confined=confined).send(
        stream
    )
    assert not any(secret in stream.getvalue() for secret in (b"ONCE", b"PRIVATE", b"homebrew"))
    outcome = Receiver(home.places, dry_run=dry_run).stage(io.BytesIO(stream.getvalue()))
    Receiver(home.places).finish()
    return outcome


@pytest.mark.parametrize("part", ["", ".pi", ".pi/agent"])
def test_an_import_maps_paths_and_leaves_tokens_behind(source, home, part):
    before = snapshot(source.folder)
    home.write({"theme": "dark", "nested": {"b": 2}, "packages": ["npm:x"]})
    planned = transfer(source.folder / part, home, dry_run=True)
    assert list(snapshot(home.folder)) == [".pi/agent/settings.json"]
    outcome = transfer(source.folder / part, home)
    assert outcome == planned and snapshot(source.folder) == before

    sessions = snapshot(home.agent / "sessions")
    head, _, body = sessions["--new-my app-sub--/b.jsonl"].decode().partition("\n")
    parent = f"{home.agent}/sessions/--new-my app--/a.jsonl"
    assert (json.loads(head), body) == ({"type": "session", "cwd": "/new/my app/sub", "parentSession": parent}, BODY)
    assert sessions["--old-apple--/c.jsonl"] == transcript("/old/apple").encode()
    assert {"--new-my app--/a.jsonl", "--new-my app--/a/child.txt"} <= set(sessions)
    handoff = snapshot(home.folder / ".agent/agent-handoff/-new-my-app/main")
    assert (json.loads(handoff["meta.json"])["projectPath"], handoff["handoff.md"]) == ("/new/my app", b"goal")
    assert home.read() == {
        "theme": "dark",
        "nested": {"b": 2, "a": 1},
        "packages": ["npm:x", "npm:y", "/new/my app/tools"],
    }
    assert json.loads((home.agent / "auth.json").read_text()) == {"openai": {"type": "api_key", "key": "k"}}
    assert (home.agent / "auth.json").stat().st_mode & 0o777 == 0o600
    assert not {"npm", "trust.json"} & set(os.listdir(home.agent))
    assert "OAuth" in outcome["left"]["the login to anthropic"]
    assert (outcome["kept"], outcome["unused"]) == (["the setting theme"], ["/unused"])


def test_a_second_import_overwrites_nothing(source, home):
    transfer(source.folder, home)
    (home.agent / "skills/s/SKILL.md").write_text("edited in the box")
    before = snapshot(home.folder)
    again = transfer(source.folder, home)
    assert snapshot(home.folder) == before
    assert (again["copied"], again["added"], again["kept"]) == ({}, [], ["~/.pi/agent/skills/s/SKILL.md"])


def test_links_are_followed_unless_the_source_confines_them(source, home, tmp_path):
    write_files(tmp_path, {"dotfiles/AGENTS.md": "mine"})
    (source.agent / "AGENTS.md").symlink_to(tmp_path / "dotfiles/AGENTS.md")
    (source.agent / "skills/circle").symlink_to(source.agent / "skills")
    assert {".pi/agent/AGENTS.md", ".pi/agent/skills/circle"} <= set(
        transfer(source.folder, home, confined=True)["left"]
    )
    transfer(source.folder, home)
    assert snapshot(home.agent)["AGENTS.md"] == b"mine"


def test_what_another_pibox_wrote_stays_behind(source, home):
    source.converge(image(source.vendor("y", simple("y", "", folder=""))))
    transfer(source.folder, home)
    assert home.read()["packages"] == ["npm:x@2", "npm:y", "/new/my app/tools"]


def test_broken_files_are_named_and_the_rest_arrives(source, home):
    source.write(b"{,}")
    (source.agent / "auth.json").write_text('{"anthropic": {"refresh": "ONCE"')
    outcome = transfer(source.folder, home)
    assert len(outcome["problems"]) == 2 and outcome["copied"]["transcripts"] == 4 and not home.file.exists()
    with pytest.raises(EntryError, match="nothing to import"):
        transfer(source.folder / ".ssh", home)


def test_a_rehearsal_copies_what_pi_loads_and_no_login_or_transcript(source, tmp_path):
    write_files(
        source.folder, {"dotfiles/settings.json": {"packages": ["~/src/tool"]}, "src/tool/index.ts": "", "src/big": ""}
    )
    source.file.unlink()
    source.file.symlink_to(source.folder / "dotfiles/settings.json")
    copy_for_rehearsal(source.places, str(tmp_path / "copy"))
    copy = snapshot(tmp_path / "copy")
    assert {"src/tool/index.ts", ".pi/agent/npm/node_modules/x/binary", ".pi/agent/skills/s/SKILL.md"} <= set(copy)
    assert json.loads(copy[".pi/agent/settings.json"]) == {"packages": ["~/src/tool"]}, "a file, not the link"
    assert not [name for name in copy if name.endswith((".jsonl", "/auth.json", "/big", "/id"))]


def test_a_store_that_a_package_has_only_begun_gives_way(source, home):
    store = home.folder / ".agent/agent-handoff/-new-my-app"
    begun = {"main/handoff.md": "# Current Goal\n\n# Progress\n", "main/events.jsonl": "", "main/meta.json": {"pid": 1}}
    write_files(store, begun | {"project.md": "# Rules\n\n- Written in the box.\n", "../../../.pi/agent/notes": ""})
    old = {"main/events.jsonl": "{}\n", "project.md": "old", "dev/handoff.md": "# Progress\n"}
    write_files(source.folder / ".agent/agent-handoff/-old-app", old | {"../../../.pi/agent/notes": "months"})
    assert transfer(source.folder, home)["kept"] == ["~/.agent/agent-handoff/-new-my-app/project.md"]
    after = snapshot(store)
    assert (after["main/handoff.md"], after["main/events.jsonl"]) == (b"goal", b"{}\n")
    assert b"projectPath" in after["main/meta.json"] and b"in the box" in after["project.md"]
    assert (home.agent / "notes").read_text() == "months" and "dev/handoff.md" not in after


def test_an_extension_that_was_switched_off_stays_off_beside_a_default(source, home):
    source.write({"extensions": ["-extensions/off.ts"]})
    home.write({"extensions": ["-builtin:mcp"]})
    transfer(source.folder, home)
    assert home.read() == {"extensions": ["-builtin:mcp", "-extensions/off.ts"]}


def test_the_gateways_lines_in_models_json_do_not_keep_the_users_file_out(source, home):
    gateway, file = {"local": {"baseUrl": "http://gateway"}}, home.agent / "models.json"
    mine = '// Mine.\n{"providers": {"local": {"baseUrl": "http://mine", "models": [{"id": "one"}]}}}'
    write_files(source.agent, {"models.json": mine})
    converge_models(home.places, gateway)
    assert "~/.pi/agent/models.json" in transfer(source.folder, home)["other"]
    converge_models(home.places, gateway)
    assert json.loads(file.read_text())["providers"]["local"] == {**gateway["local"], "models": [{"id": "one"}]}
    assert "~/.pi/agent/models.json" not in transfer(source.folder, home)["kept"]
    write_files(source.agent, {"models.json": "{}"})
    assert "~/.pi/agent/models.json" in transfer(source.folder, home)["kept"]
    converge_models(home.places, {})
    assert file.read_text() == mine
