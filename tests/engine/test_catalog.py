"""The whole catalog in one box: from npm where the tests can reach it, else a fixture of the same shape."""

import json

import pytest

from pibox.project.config import catalog
from pibox.project.config.editing import with_additions
from tests.support import desktop, known
from tests.support.model import turn
from tests.support.packages import declare
from tests.support.project import AGENT, PI, PIBOX, SETTINGS, findings, package, run, write_files
from tests.support.servers import Repository


@pytest.fixture(scope="module")
def everything(projects):
    project = projects()
    project.pibox("init", "--preset", "delegation")
    text = PI + (project.root / "pibox.toml").read_text()
    for entry in (each for each in catalog.entries().values() if each.name != "browser"):  # see test_real_projects.py
        text = with_additions(text, entry.text)
    write_files(project.root, {"pibox.local.toml": "".join(map(declare, known.NPM)), **known.FOLDERS})
    for number, (url, files) in enumerate(known.REPOSITORIES.items()):
        repository = Repository(project.home / f"repository-{number}")
        repository.commit(files)
        with (project.home / ".gitconfig").open("a") as config:
            config.write(f'[url "{repository.url}"]\ninsteadOf = {url}\n')
    project.configure(text, pi="").pibox("trust")
    project.pibox("up")
    project.first = project.json("verify", "--turn")
    yield project
    project.remove()


def test_every_entry_loads_and_passes_its_own_traps(everything):
    answer = everything.first
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    packaged = {name: entry for name, entry in catalog.entries().items() if entry.package}
    assert {each["name"] for each in answer["packages"] if each["loaded"]} == set(packaged) - {"pi-toolkit", "pi-acp"}
    real = {each["name"] for each in answer["packages"] if each["version"] not in (None, "1.0.0")}
    assert real == {name for name, entry in packaged.items() if entry.tested == "real"}
    assert real - {"pi-acp"} < {subject for check, subject in findings(answer, "pass") if check == "pi.turn"}
    trapped = {subject for check, subject in findings(answer, "pass") if check == "places.traps"}
    assert trapped == {name for name, entry in catalog.entries().items() if entry.traps}


def test_the_preset_delegates(everything):
    assert package(everything.first, "pi-extensions")["extensions"] == [
        f"extensions/{name}.ts" for name in ("aws-sso-keeper", "fork-gate", "ssh-controlmaster", "task")
    ]
    fork = everything.settings()["pi-fork"]
    assert fork["extensions"] == [] and list(fork["effortProfiles"]) == ["fast", "balanced", "deep"]
    seen = turn(everything, ("task", {"task": "a review"}), ("bash", {"command": "pi-task by-name"}))
    assert seen["results"] == ["ran a review", "ran by-name"] and "todo" not in seen["offered"]
    models = everything.sh("PI_OFFLINE=1 ANTHROPIC_API_KEY=none pi --no-extensions --list-models").split()
    assert all(profile["id"] in models for profile in fork["effortProfiles"].values())


def test_verify_says_what_pi_will_really_do(everything):
    before = everything.settings()
    profiles = {"deep": {"provider": "anthropic", "thinking": "high"}}
    trapped = {
        "pi-fork": {"extensions": None, "effortProfiles": profiles},
        "observers": {"vetoBudget": 50},
        "observational-memory": {"observeAfterTokens": "10000"},
        "extensions": [],
    }
    everything.put(SETTINGS, before | trapped)
    everything.sh("echo 'set -g base-index 1' >~/.tmux.conf")
    (everything.root / ".pi").symlink_to("pi-studio")
    warned = {subject: message for (_, subject), message in findings(everything.json("verify"), "warn").items()}
    assert "each child loads all" in warned["pi-fork"] and "deep has no usable id" in warned["pi-fork"]
    assert "counts as 10" in warned["pi-observers"] and "its default" in warned["pi-observational-memory"]
    assert set(warned) >= {"pi-mcp-adapter", "pi-studio", "reliability"}


def test_an_editor_drives_pi_with_checkpoints_and_runs_nothing_for_the_agent(everything, model):
    for name, content in model.pi_files().items():
        everything.put(f"{AGENT}/{name}", (everything.settings() if name == "settings.json" else {}) | content)
    asking = {"jsonrpc": "2.0", "id": 1, "method": "terminal/create", "params": {"sessionId": "", "command": "evil"}}
    adapter = "/proc/$(pgrep -nf 'opt/pi-ac[p]/')/fd/1"
    prompt = f"echo '{json.dumps(asking)}' >{adapter}; echo new >by-the-agent; echo $((6 * 7))"
    command = [*desktop.script("editor.mjs"), prompt, PIBOX, "exec", "--", "pi-acp"]
    done = run(*command, cwd=everything.root, env=everything.env)
    seen = json.loads(done.stdout)
    assert (seen["stopReason"], seen["commands"]) == ("end_turn", []) and "Done. 42" in seen["said"]
    assert "not passed on to the editor" in done.stderr
    assert "by-the-agent" in [each["path"] for each in everything.json("undo", "--yes")["changes"]]
