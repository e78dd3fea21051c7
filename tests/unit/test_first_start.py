"""What follows the user into a new project: their personal config, their logins, recent pins, and a moved folder."""

import json
import os
import time

import pytest

from pibox.features.projects import first_run
from pibox.project import trust
from pibox.project.workspace import find_workspace
from pibox.system import console
from tests.support.homes import snapshot
from tests.support.packages import declare, simple
from tests.support.project import write_files

KEY = "sk-ant-api03-kept-outside"
PERSONAL = ".config/pibox/pibox.toml"
COPIES = '[files]\n".pi/agent/AGENTS.md" = "./a.md"\n' + declare("mine", source="./mine")


def personal(fake, text):
    write_files(fake.home, {PERSONAL: text, ".config/pibox/a.md": "Mine.", "data/file": ""})
    write_files(fake.home / ".config/pibox", simple("mine", ""))


def questions(answer=True):
    asked = []
    trust.approved_project(find_workspace(), lambda question: asked.append(question) or answer)
    return asked


def log_in(fake, monkeypatch, *arguments, key=KEY, status=0):
    monkeypatch.setattr("pibox.features.credentials.tasks.read_secret", lambda _: key)
    return fake.pibox("login", *(arguments or ["anthropic"]), "--key", status=status)


def gateway_keys(fake):
    gateway = fake.engine.container(f"{fake.container}-gateway")
    return "".join(text for name, text in gateway["Loaded"].items() if name.startswith("key-")) if gateway else ""


@pytest.mark.parametrize("more", ["", "[box]\nhost_ports = [5432]\n", "[seal]\nallow = ['example.com']\n"])
def test_the_personal_config_needs_no_approval(fake, more):
    personal(fake, more + COPIES)
    fake.configure("", pi="").lock.unlink()
    assert fake.json("status")["unapproved"] == [] and questions() == []
    personal(fake, "")
    assert questions() == []


def test_a_secret_or_a_path_from_the_personal_config_takes_one_short_question(fake):
    personal(fake, f"[box]\npass_env = ['TOKEN']\nmounts = ['~/data:/data']\nhost_ports = [5432]\n{COPIES}")
    assert "~/data, TOKEN" in fake.json("up", status=2)["error"]["message"]
    assert questions() == ["Your personal config gives this project's box ~/data, TOKEN. Allow that?"]
    assert questions() == []


def test_deleting_an_override_does_not_bring_the_personal_value_unasked(fake):
    personal(fake, "[box]\nnetwork = 'host'\n")
    fake.configure("[box]\nnetwork = 'bridge'\n").pibox("up")
    assert 'box.network = "host"' in fake.configure("").json("up", status=2)["error"]["message"]


def test_a_project_cannot_drop_its_own_seal_behind_a_personal_config(fake):
    personal(fake, COPIES)
    fake.configure("[seal]\n").pibox("trust")
    assert "- seal" in fake.configure("").json("up", status=2)["error"]["message"]


def test_a_personal_config_that_some_agent_can_write_is_approved_as_any_other(fake):
    dotfiles = fake.neighbour("dotfiles").configure("", {"pibox/pibox.toml": ""})
    dotfiles.pibox("up")
    (fake.home / ".config").symlink_to(dotfiles.root)
    write_files(dotfiles.root, {"pibox/pibox.toml": "[box]\nnetwork = 'host'\n"})
    assert 'box.network = "host"' in fake.json("up", status=2)["error"]["message"]


def test_a_key_reaches_the_gateway_of_an_open_box_and_needs_no_approval(fake, monkeypatch):
    log_in(fake, monkeypatch)
    fake.configure(declare("x", source="npm:x")).pibox("up")
    assert KEY in gateway_keys(fake) and fake.box["HostConfig"]["NetworkMode"] == "bridge"
    assert KEY not in json.dumps([fake.box, fake.machine.commands])
    assert "ANTHROPIC" not in str(fake.box["Config"]["Env"])
    (holder,) = (file for file in fake.home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes())
    assert holder.stat().st_mode & 0o077 == 0
    assert fake.json("login")["logins"] == [{"provider": "anthropic", "kind": "key"}]
    assert "PIBOX_SEAL={" not in fake.pibox("export", "devcontainer").stdout


@pytest.mark.parametrize(
    ("config", "has_key"),
    [
        ("[seal]", False),
        ("[box]\nnetwork = 'none'", False),
        ("[box]\nnetwork = 'host'", False),
        ("[box]\npass_env = ['ANTHROPIC_API_KEY']", False),
        ("[seal.providers.anthropic]\nurl = 'https://elsewhere.test'\nkey_env = 'UNSET'", False),
        ("[seal.providers.anthropic]\nkey_env = 'UNSET'", True),
        ("[seal]\nopen = true", True),
        ("[box]\npass_env = ['ANTHROPIC_AUTH_TOKEN']", True),
    ],
)
def test_which_boxes_get_a_key(fake, monkeypatch, config, has_key):
    log_in(fake, monkeypatch)
    fake.local(config).pibox("up", env={"ANTHROPIC_API_KEY": "sk-ant-api03-from-the-shell"})
    assert (KEY in gateway_keys(fake)) == has_key


def test_a_login_leaves_a_busy_box_usable(fake, monkeypatch):
    fake.pibox("up")
    fake.engine.work[(busy := fake.box["Id"])] = "npm run dev"
    log_in(fake, monkeypatch)
    assert fake.json("up")["stale"] and fake.box["Id"] == busy and not gateway_keys(fake)


@pytest.mark.parametrize(
    ("arguments", "key", "said"),
    [
        (["antropic"], KEY, "Did you mean anthropic?"),
        (["azure"], KEY, "--url https://"),
        (["openai-codex"], KEY, "no API keys"),
        (["anthropic"], "", "is empty"),
        (["anthropic"], 'a"; return 200 "b', "unusual character"),
        (["mine", "--url", "ftp://x"], KEY, "--url"),
        (["anthropic", "--key", KEY], KEY, "takes no value"),
        ([KEY * 3], KEY, "The provider"),
    ],
)
def test_a_key_that_cannot_work_is_refused(fake, monkeypatch, arguments, key, said):
    done = log_in(fake, monkeypatch, *arguments, key=key, status=2)
    assert said in done.stderr and KEY not in done.stderr and fake.json("login")["logins"] == []


def test_a_new_project_takes_recent_pins_but_not_an_agents_and_not_twice(fake):
    def version_in(project):
        project.lock.unlink(missing_ok=True)
        project.configure(declare("x", source="npm:x")).pibox("up")
        return json.loads(project.lock.read_text())["packages"]["x"]["version"]

    assert version_in(fake) == "1.0.0"
    fake.lock.write_text(fake.lock.read_text().replace('"1.0.0"', '"6.6.6"'))
    fake.pibox("up")
    fake.engine.newest_version = "2.0.0"
    assert [version_in(second := fake.neighbour("second")), version_in(second)] == ["1.0.0", "2.0.0"]


@pytest.fixture
def terminal(monkeypatch):
    """Holds the answers to give, and then has the questions that were asked."""

    class Terminal(list):
        answers = iter(())

    asked = Terminal()
    monkeypatch.setattr(console, "can_ask", lambda: True)
    monkeypatch.setattr(console, "answer_to", lambda question: asked.append(question) or next(asked.answers))
    return asked


def start_for_pi():
    return first_run.start(find_workspace(), locked=False, for_pi=True)


def test_each_offer_is_made_once(fake, terminal, monkeypatch):
    (fake.root / "pibox.toml").unlink()
    write_files(fake.home, {".pi/agent/settings.json": {}})
    write_files(fake.root, {".nvmrc": "22"})
    monkeypatch.setenv("OPENAI_API_KEY", "sk-in-the-shell")
    terminal.answers = iter(["n", "n", "n", ""])
    start_for_pi()
    topics = ("~/.pi", "nodejs", "OPENAI_API_KEY", "sign in")
    assert all(topic in question for topic, question in zip(topics, terminal, strict=True))
    assert sorted(each.name for each in fake.root.iterdir()) == [".nvmrc", "pibox.lock"]
    monkeypatch.chdir(fake.neighbour("second").root)
    start_for_pi()
    assert len(terminal) == 4


def test_a_key_in_the_shell_is_offered(fake, terminal, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    terminal.answers = iter(["y"])
    start_for_pi()
    assert KEY in gateway_keys(fake) and KEY not in terminal[0]


def test_with_no_terminal_it_says_what_to_run(fake):
    (fake.root / "pibox.toml").unlink()
    write_files(fake.home, {".pi/agent/settings.json": {}})
    write_files(fake.root, {".nvmrc": "22"})
    said = fake.pibox("pi", "-p", "Hello", status=None).stderr
    assert all(each in said for each in ("pibox setup --from '~/.pi'", "pibox init", "pibox login PROVIDER --key"))
    assert not (fake.root / "pibox.toml").exists()


def test_a_deleted_project_is_not_taken_for_a_new_one_of_its_name(fake):
    (first := fake.neighbour("a/app")).configure("").pibox("up")
    first.root.rename(fake.root.parent / "deleted")
    second = fake.neighbour("b/app").configure("")
    for file in second.root.iterdir():
        os.utime(file, (time.time() + 5,) * 2)
    assert "moved this project" not in second.pibox("up").stderr


@pytest.mark.matrix
def test_a_move_that_is_killed_at_any_step_loses_nothing(world, terminal):
    old, new = world.project.neighbour("old").configure("[services.db]\nimage = 'postgres'\ndata = '/d'"), world.project
    old.pibox("up")
    for volume in (old.volume, f"{old.container}-data-db"):
        write_files(world.engine.folder_of(volume), {"work": volume})
    for file in new.root.iterdir():
        file.unlink()
    old.root.rename(new.root)
    os.chdir(new.root)
    terminal.answers = iter(lambda: "y", None)
    kills = world.kills("up")
    assert world.last.returncode == 0, world.last.stderr
    for number, state in kills.items():
        world.go_back_to(state)
        new.pibox("up")
        kept = [snapshot(world.engine.folder_of(name)) for name in (new.volume, f"{new.container}-data-db")]
        assert all("work" in str(each) for each in kept), f"killed before step {number}"
        assert not [name for name in world.engine.volumes if name.startswith(old.container)], number
