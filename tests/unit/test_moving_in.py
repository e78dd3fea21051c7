"""`setup --from`, on a fake machine. tests/engine/test_moving_in.py has the parts that need real pi."""

import json
import shutil
import tomllib

import pytest
from dotenv import dotenv_values

from pibox.core.errors import StepFailed
from pibox.features.projects import old_setup
from pibox.features.verify import verify
from pibox.image import build
from pibox.project.manifest import manifest
from pibox.project.trust import as_approved
from pibox.project.workspace import find_workspace
from pibox.verify.runner import VerifyReport
from pibox_entry.default_key import missing_key
from pibox_entry.pi_arguments import uses_default_model
from tests.support.homes import snapshot
from tests.support.packages import declare, extension, simple, skill, tool
from tests.support.project import write_files

KEY, TOKEN = "literal-key-of-mine", "ghp_" + "a1" * 18
MODELS = {
    "providers": {
        "own": {
            "baseUrl": "https://llm.test/v1",
            "apiKey": KEY,
            "headers": {"X-Team": "blue", "X-Auth": "it's \\ $$1"},
        },
        "local": {"apiKey": "ollama"},
        "passed": {"apiKey": "$PASSED_API_KEY"},
    }
}
OLD = {
    ".pi/agent/settings.json": {
        "lastChangelogVersion": "1.9.0",
        "deviceId": "d",
        "defaultProjectTrust": "always",
        "theme": "dark",
        "search": {"apiKey": KEY},
        "skills": ["~/elsewhere/skills", "-skills/off/SKILL.md"],
        "packages": ["npm:a", {"source": "npm:off", "extensions": ["-index.ts"]}, "packages/inner", "~/src/outer"],
    },
    ".pi/agent/models.json": MODELS,
    ".pi/agent/AGENTS.md": "Be brief.",
    ".pi/agent/skills/s/SKILL.md": skill("s"),
    ".pi/agent/skills/s/call.sh": f"curl -H {TOKEN}",
    ".pi/agent/extensions/mine.ts": extension(tool("mine")),
    ".pi/agent/extensions/keyed.ts": extension(f'const key = "{TOKEN}";'),
    ".pi/agent/sessions/--w--/a.jsonl": '{"type": "session", "cwd": "/w"}\n',
    "elsewhere/skills/far/SKILL.md": skill("far"),
    **simple("a", tool("a"), folder=".pi/agent/npm/node_modules/a/", version="2.3.4"),
    **simple("off", tool("off"), folder=".pi/agent/npm/node_modules/off/"),
    **simple("inner", tool("inner"), folder=".pi/agent/packages/inner/"),
    **simple("outer", tool("outer"), folder="src/outer/"),
}
FROM = ("setup", "--from", "~/.pi")


def loaded(_, project, *__, **___):
    """Each package has one tool, of its own name."""
    empty = {"commands": [], "skills": [], "flags": [], "extensions": [], "inactive_tools": [], "version": None}
    seen = [{"name": n, "tools": [n], "registered": True, "loaded": True, **empty} for n in project.config.packages]
    return VerifyReport([], seen, list(project.config.packages), [])


@pytest.fixture
def mover(world, monkeypatch):
    project = world.project.configure("", pi="")
    project.lock.unlink()
    write_files(project.home, OLD)
    project.personal = project.home / ".config/pibox/pibox.toml"
    project.old_tools = ["a", "mine"]
    monkeypatch.setattr(build, "verify", loaded)
    monkeypatch.setattr(verify, "verify", lambda workspace, *_, **__: loaded(None, as_approved(workspace)))
    monkeypatch.setattr(old_setup, "_tools_of", lambda *_: (project.old_tools, []))
    monkeypatch.setattr(
        "pibox.features.projects.personal_config.shutil.which", lambda name, **_: None if name == "pi" else name
    )
    return project


def files_of(project):
    """What the move writes: the personal config with its copies, the keys, and the volume."""
    folders = (project.home / ".config", project.home / ".local/share", project.engine.folder_of(project.volume))
    return [snapshot(folder) for folder in folders]


def test_the_personal_config_gets_everything_but_secrets_and_the_old_folder_can_go(mover):
    old = snapshot(mover.home / ".pi")
    said = mover.pibox(*FROM).stdout
    assert tomllib.loads(mover.personal.read_text()) == {
        "pi": {"version": "1.9.0"},
        "packages": {
            "a": {"source": "npm:a@2.3.4", "expect": {"tools": ["a"]}},
            "inner": {"source": "./pi-packages/inner", "expect": {"tools": ["inner"]}},
            "outer": {"source": "~/src/outer", "expect": {"tools": ["outer"]}},
            "mine": {"source": "./pi-packages/mine", "path": "mine.ts", "link": True, "expect": {"tools": ["mine"]}},
        },
        "settings": {"theme": "dark", "skills": ["-skills/off/SKILL.md"]},
        "files": {f".pi/agent/{name}": f"./agent/{name}" for name in ("AGENTS.md", "models.json", "skills")},
        "box": {"env_file": "~/.local/share/pibox/keys.env"},
    }
    assert snapshot(mover.home / ".pi") == old
    assert all(named in said for named in ("keyed.ts", "call.sh", "npm:off", "deviceId", "search.apiKey"))
    assert KEY not in said + str(mover.machine.commands)

    config, data, volume = files_of(mover)
    assert not any(secret.encode() in content for content in config.values() for secret in (KEY, TOKEN))
    keys = mover.home / ".local/share/pibox/keys.env"
    assert dotenv_values(keys, interpolate=False) == {"MODELS_OWN_API_KEY": KEY, "MODELS_OWN_X_AUTH": "it's \\ $1"}
    assert keys.stat().st_mode & 0o777 == 0o600
    providers = json.loads(config["pibox/agent/models.json"])["providers"]
    assert [each["apiKey"] for each in providers.values()] == ["${MODELS_OWN_API_KEY}", "ollama", "$PASSED_API_KEY"]
    only_here = ("extensions/keyed.ts", "skills/s/call.sh", "sessions/--w--/a.jsonl", "settings.json")
    assert set(volume) == {f".pi/agent/{name}" for name in only_here}
    assert json.loads(volume[".pi/agent/settings.json"]) == {"search": {"apiKey": KEY}}

    assert mover.json(*FROM)["personal"]["files"] == [] and files_of(mover) == [config, data, volume]
    shutil.rmtree(mover.home / ".pi")
    shutil.rmtree(mover.home / "elsewhere")
    mover.pibox("up")
    assert ".pi/agent/skills/far/SKILL.md" in manifest(as_approved(find_workspace()), None)[0].files


def test_a_personal_config_is_added_to_and_no_package_comes_twice(mover):
    mine = '# Mine.\n[pi]\nversion = "1.10.0"\n\n[settings]\ntheme = "light"\n\n' + declare("first", source="npm:a@1")
    mine += '[files]\n".pi/agent/AGENTS.md" = "~/notes.md"\n'
    write_files(mover.home, {".config/pibox/pibox.toml": mine, "notes.md": "", ".config/pibox/pi-packages/mine/x": ""})
    mover.configure(declare("inner", source="npm:inner"), pi="").pibox("trust")
    mover.old_tools = []
    said = mover.pibox(*FROM).stdout
    text = mover.personal.read_text()
    config = tomllib.loads(text)
    assert [line for line in text.splitlines() if line and line in mine] == [line for line in mine.splitlines() if line]
    assert list(config["packages"]) == ["first", "inner", "outer", "mine"]
    assert config["packages"]["mine"]["source"] == "./pi-packages/mine-2"
    assert "expect" not in config["packages"]["inner"], "the project's own package was the one that loaded"
    assert all(named in said for named in ("You had pi 1.9.0", "Kept the setting theme", "own ~/.pi/agent/AGENTS.md"))

    write_files(mover.home / ".config/pibox", {"agent/skills/s/SKILL.md": "edited", "pi-packages/mine-2/mine.ts": "x"})
    before = files_of(mover)
    said = mover.pibox(*FROM).stdout
    assert files_of(mover) == before and "Kept the mine" in said and "skills/s/SKILL.md, which differs" in said


def test_a_package_that_fails_changes_nothing_and_can_be_left_behind(mover, monkeypatch):
    def failing(_, project, *__, **___):
        if "mine" in project.config.packages:
            raise StepFailed("probe-failed", "mine: no luck")
        return loaded(_, project)

    monkeypatch.setattr(build, "verify", failing)
    assert "--without NAME" in mover.json(*FROM, status=1)["error"]["hint"]
    assert files_of(mover) == [{}, {}, {}] and not mover.personal.parent.exists()
    assert mover.json(*FROM, "--without", "mien", status=2)["error"]["hint"].endswith("Did you mean mine?")
    answer = mover.json(*FROM, "--without", "mine", status=1)
    assert (answer["error"]["code"], answer["tools"]["missing"]) == ("tools-missing", ["mine"])
    assert "mine.ts" not in str(files_of(mover))


@pytest.mark.matrix
def test_after_a_kill_a_second_run_finishes(world, mover):
    states = world.kills(*FROM)
    finished = files_of(mover)
    assert len(states) > 20
    for step, state in list(states.items())[3::7]:  # each run takes a second
        world.go_back_to(state)
        mover.pibox(*FROM)
        assert files_of(mover) == finished, step


def test_a_dry_run_writes_nothing(mover):
    said = mover.pibox(*FROM, "--dry-run").stdout
    assert 'source = "npm:a@2.3.4"' in said and "transcripts 1" in said and KEY not in said
    assert "the setting search" in said and "the setting theme" not in said
    assert not mover.engine.volumes and files_of(mover) == [{}, {}, {}]


def test_it_says_so_if_the_old_pi_cannot_be_asked(mover, monkeypatch):
    monkeypatch.setattr(old_setup.OldSetup, "mirror", lambda *_: open("/no/such/folder/file"))  # noqa: SIM115
    assert "could not be asked" in mover.pibox(*FROM).stdout
    assert mover.json(*FROM)["tools"]["old"] is None


def test_the_key_of_the_default_model_is_offered(mover, monkeypatch):
    found = {"auth.json": {"groq": "key"}, "models.json": {}, "variables": [], "default": "anthropic", "faults": []}
    monkeypatch.setattr("pibox.features.credentials.keys.stored_logins", lambda *_: found)
    mover.env = {name: value for name, value in mover.env.items() if "ANTHROPIC" not in name}
    mover.env["ANTHROPIC_OAUTH_TOKEN"] = "set"
    said = mover.pibox(*FROM).stdout
    assert "use groq instead only if" in said and "--pass-env ANTHROPIC_OAUTH_TOKEN" in said
    assert "pass_env" not in mover.personal.read_text()
    monkeypatch.setattr("pibox.features.projects.tasks.ask", lambda question: "ANTHROPIC_OAUTH_TOKEN" in question)
    assert mover.json(*FROM)["warnings"] == []
    assert tomllib.loads(mover.personal.read_text())["box"]["pass_env"] == ["ANTHROPIC_OAUTH_TOKEN"]
    mover.configure('[box]\npass_env = ["OTHER"]\n', pi="").pibox("trust")
    assert 'add "..."' in mover.pibox(*FROM, "--pass-env", "MORE").stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--from ~/.pi --native", "native install"),
        ("--from ~/.pi --host nas", "--host"),
        ("--map /a=/b", "needs --from"),
        ("--without a", "needs --from"),
        ("--from ~/.pi --map a", "OLD=NEW"),
        (f"--from ~/.pi --pass-env A={KEY}", "variable's name"),
        ("--from ~/nowhere", "neither a folder"),
        ("--from ~/elsewhere", "no settings"),
        ("--from .", "in the workspace"),
    ],
)
def test_what_makes_no_sense_is_refused(mover, words, expected):
    message = mover.json("setup", *words.split(), status=2)["error"]["message"]
    assert expected in message and KEY not in message and files_of(mover) == [{}, {}, {}]


def test_a_volume_gives_no_file_of_this_machine(mover):
    mover.engine.volumes["old"] = {"Name": "old", "Labels": {}}
    volume = mover.engine.folder_of("old")
    entries = [str(mover.home / "src/outer"), "/home/node/src/there", "/opt/pi-fork"]
    settings = {"packages": entries, "skills": [str(mover.home / "elsewhere/skills")]}
    write_files(volume, {".pi/agent/settings.json": settings, **simple("there", "", folder="src/there/")})
    (volume / ".pi/agent/AGENTS.md").symlink_to(mover.home / ".pi/agent/AGENTS.md")
    mover.old_tools = []
    answer = mover.json("setup", "--from", "old")
    assert set(files_of(mover)[0]) == {f"pibox/{name}" for name in ("pibox.toml", *simple("pi-packages/there", ""))}
    assert "the package /home/node/src/there" not in answer["left"]
    assert "pibox add pi-fork" in str(answer["personal"]["notes"]) and "/opt/pi-fork" in answer["tools"]["unasked"]


def test_init_and_import_leave_out_the_same_and_the_old_folder_can_go(mover):
    (mover.root / "pibox.toml").unlink()
    notes = " ".join(mover.json("init", "--from", "~/.pi")["notes"])
    left = mover.json("import", "~/.pi")["left"]
    for what in ("the setting deviceId", "the setting defaultProjectTrust", "the package npm:off"):
        assert f"{what}: {left[what]}" in notes
    assert f"skills: {left['~/elsewhere/skills in the setting skills']}" in notes
    volume = files_of(mover)[2]
    assert json.loads(volume[".pi/agent/settings.json"]) == {"search": {"apiKey": KEY}}
    assert ".pi/agent/extensions/mine.ts" not in volume
    shutil.rmtree(mover.home / ".pi")
    mover.pibox("up")


@pytest.mark.parametrize(
    ("default", "auth", "there", "expected"),
    [
        ("anthropic", {}, ["OPENAI_API_KEY"], ("ANTHROPIC_API_KEY", ["openai"])),
        ("anthropic", {}, ["ANTHROPIC_OAUTH_TOKEN", "OPENAI_API_KEY"], None),
        ("anthropic", {"anthropic": "login"}, ["OPENAI_API_KEY"], None),
        ("anthropic", {"anthropic": "$MY_KEY", "groq": "command"}, [], ("MY_KEY", ["groq"])),
        ("anthropic", {}, ["AWS_PROFILE"], ("ANTHROPIC_API_KEY", ["amazon-bedrock"])),
        ("openai-codex", {"xai": "key"}, [], ("", ["xai"])),
        ("of-an-extension", {}, ["OPENAI_API_KEY"], None),
        ("", {}, ["OPENAI_API_KEY"], None),
    ],
)
def test_a_missing_key_of_the_default_model(default, auth, there, expected):
    missing = missing_key({"default": default, "auth.json": auth, "models.json": {}}, there)
    assert (missing and ("".join(missing.variables[-1:]), missing.others)) == expected


def test_only_a_pi_that_may_use_the_default_model_is_warned():
    assert all(map(uses_default_model, ([], ["-p", "list files"], ["--continue"])))
    assert not any(map(uses_default_model, (["list"], ["--model=x", "-p", "hi"], ["--version"])))
