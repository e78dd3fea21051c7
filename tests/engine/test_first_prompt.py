"""From `pibox pi` in a new project to a prompt that works, through a real terminal."""

import json
import shutil

import pytest

from devtools.obedient_model import ObedientModel
from pibox.project.workspace import Workspace
from pibox_entry.transfer.paths import session_folder
from tests.support.internet import Internet
from tests.support.packages import simple, tool
from tests.support.project import AGENT, PI, Project, docker, findings, tools_of, write_files
from tests.support.provider import KEY
from tests.support.replies import WORDS
from tests.support.sealed import inside
from tests.support.terminal import Terminal

BUILD_TIME = 900
GIT_USER = {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"}
SEARCH = "env; cat /proc/[0-9]*/environ; tar -cf- ~ . /tmp /run /dev/shm /etc /opt/pibox; true"


@pytest.fixture
def neighbour(project):
    """Makes another project of the same user."""
    made = []

    def make(name):
        made.append(Project(project.root.parent, name))
        made[-1].env = project.env
        return made[-1]

    yield make
    for each in made:
        each.remove()


def transcript(folder, words):
    header = {"type": "session", "version": 3, "id": words, "cwd": str(folder)}
    return {f".pi/agent/sessions/{session_folder(str(folder))}/{words}.jsonl": json.dumps(header) + "\n"}


def transcripts_in(box):
    return box.sh(f"cd {AGENT}/sessions && ls -- */*.jsonl").split()


def is_readable(box, secret):
    return secret.encode() in box.pibox("exec", "--", "sh", "-c", SEARCH, text=False).stdout


def leave(terminal):
    terminal.type("\x04")
    assert terminal.status() == 0


@pytest.mark.journey
def test_a_user_with_no_pi_types_a_key_once_and_every_project_has_it(to_seal, neighbour):
    with Internet("127.0.0.1") as internet:
        to_seal.env |= {"HTTPS_PROXY": internet.url, "PI_OFFLINE": "1"}
        with Terminal(to_seal, "pi") as terminal:
            assert "Anthropic" in terminal.expect("decide later:")
            terminal.type("antropic\r")
            assert "Did you mean anthropic?" in terminal.expect("decide later:")
            terminal.type("1\r")
            terminal.expect("(it is not shown): ")
            terminal.type(f"{KEY}\r")
            assert KEY not in terminal.expect("[Extensions]", BUILD_TIME)
            terminal.type("Hello\r")
            terminal.expect(WORDS)
            leave(terminal)
        assert [each.headers["x-api-key"] for each in internet.asked if "/v1/messages" in each.url] == [KEY]
        assert not is_readable(to_seal, KEY) and KEY not in docker("inspect", f"{to_seal.container}-gateway")
        assert "eth0" in inside(to_seal, 'test -z "${ANTHROPIC_API_KEY-}" && ls /sys/class/net')
        assert not findings(to_seal.json("verify"), "fail")

        second = neighbour("second").copy_of(to_seal)
        assert WORDS in second.pibox("pi", "-p", "Hello").stdout
        write_files(second.home, GIT_USER)
        second.git("init", "--quiet")
        second.git("commit", "--quiet", "--allow-empty", "--message=one")
        assert WORDS in second.json("run", "Hello")["runs"][0]["answer"]

        with to_seal.busy():
            second.pibox("login", "anthropic", "--key", input="sk-ant-api03-the-new-one\r\n")
            to_seal.sh("pi -p Hello </dev/null")
            assert internet.asked[-1].headers["x-api-key"] == "sk-ant-api03-the-new-one"
            assert second.json("login", "anthropic", "--remove")["logins"] == []
            assert "pi has no key" in to_seal.pibox("doctor", status=None).stdout
            assert "not logged in" in to_seal.sh("pi -p Hello </dev/null 2>&1 || true")


def test_a_user_with_a_pi_moves_in_and_takes_that_to_the_next_project(project, neighbour):
    project.lock.unlink()
    second = neighbour("second")
    with ObedientModel("127.0.0.1") as model:
        files = model.pi_files()
        del files["models.json"]["providers"]["obedient"]["apiKey"]
        files["settings.json"] |= {"lastChangelogVersion": "1.10.0"}
        files |= {"auth.json": {"obedient": {"type": "api_key", "key": KEY}}, "AGENTS.md": "Be brief.\n"}
        files |= simple("mine", tool("mine"), folder="extensions/mine/")
        write_files(project.home, {f".pi/agent/{name}": content for name, content in files.items()})
        write_files(project.home, transcript(project.root, "first") | transcript(second.root / "sub", "second"))
        write_files(project.root, {".gitignore": ".env\n", ".env": "API_TOKEN=sk-0123456789abcdefghij\n"})
        write_files(project.root, {"mix.exs": "", "package.json": {"scripts": {"test": "true"}}})
        write_files(project.root, {"package-lock.json": {"lockfileVersion": 3, "packages": {}}})
        project.git("init", "--quiet")

        with Terminal(project, "pi") as terminal:
            terminal.expect("of ~/.pi into your boxes? [y/N]")
            terminal.type("y\r")
            assert "holds a key" in terminal.expect("Write them to pibox.toml? [y/N]")
            terminal.type("y\r")
            shown = terminal.expect("pibox: These files are hidden", BUILD_TIME)  # inside pi's own screen
            assert "[y/N]" not in shown and shown.count("Building pibox:") <= 1
            assert "The top of pibox.toml lists them" in shown and "pibox exec -- npm run test" in shown
            terminal.type("cat .env; echo $((6 * 7))\r")
            assert "API_TOKEN" not in terminal.expect("Done. 42")
            leave(terminal)
        assert {key for _, key in model.requests} == {f"Bearer {KEY}"} and not is_readable(project, KEY)
        assert "first.jsonl" in " ".join(transcripts_in(project)) and "second" not in " ".join(transcripts_in(project))

        with Terminal(second, "pi") as terminal:
            assert "[y/N]" not in terminal.expect("To open one, type /resume.", BUILD_TIME)
            terminal.expect("pibox: This project's earlier transcripts")
            terminal.type("cat ~/.pi/agent/AGENTS.md\r")
            terminal.expect("Done. Be brief.")
            leave(terminal)
    assert "second.jsonl" in " ".join(transcripts_in(second)) and "first" not in " ".join(transcripts_in(second))
    assert "mine" in tools_of(second) and not list(second.root.iterdir())


def test_a_login_opens_no_box_and_yields_to_a_key_inside(idle):
    with ObedientModel("127.0.0.1") as model:
        idle.pibox("login", "obedient", "--key", "--url", model.url, input="sk-the-first-one")
        idle.pibox("login", "obedient", "--key", input=KEY)
        idle.seed({f".pi/agent/{name}": content for name, content in model.pi_files("$UNSET_KEY").items()})
        idle.local('[box.env]\nHTTP_PROXY = "http://127.0.0.1:1"')  # which pi must not use for the gateway
        assert "Done. 42" in idle.pibox("pi", "-p", "echo 42").stdout and model.requests[-1][1] == f"Bearer {KEY}"

        model.requests.clear()
        for closed, advice in (('[box]\nnetwork = "none"', "has no network"), ("[seal]", "[seal.providers.obedient]")):
            done = idle.local(closed).pibox("pi", "-p", "echo 42", status=None)
            assert done.returncode and advice in done.stderr and not model.requests
            assert inside(idle, "ls /sys/class/net") == "lo"
        idle.local(f'[seal.providers.obedient]\nurl = "{model.url}"\nkey_env = "UNSET_KEY"')
        assert "Done. 42" in idle.pibox("pi", "-p", "echo 42").stdout and model.requests[-1][1] == f"Bearer {KEY}"

        idle.local("").put(f"{AGENT}/auth.json", {"obedient": {"type": "api_key", "key": "typed-in-pi"}})
        idle.pibox("up")
        assert json.loads(idle.sh(f"cat {AGENT}/models.json"))["providers"]["obedient"]["baseUrl"] == model.url


def test_a_moved_project_takes_its_home_its_undo_its_runs_and_its_worktree(repository, neighbour):
    repository.local('[box]\nprivate = ["cache"]\npass_env = ["MINE"]')
    repository.pibox("pi", "-p", "echo two >work.txt; echo kept >cache/file; echo kept >~/file")
    run = repository.json("run", "echo three >work.txt")["runs"][0]["name"]
    repository.pibox("up", "--worktree", "side")
    (before,) = transcripts_in(repository)
    moved, unrelated = neighbour("moved"), neighbour("unrelated").configure("", pi=PI)
    moved.root.rmdir()
    repository.root.rename(moved.root)
    shutil.copytree(moved.root, unrelated.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.local.toml"))
    assert "moved this project" not in unrelated.pibox("up").stderr

    with Terminal(moved, "up") as terminal:
        terminal.expect(f"moved here from {repository.root}?")
        terminal.type("y\r")
        assert terminal.status() == 0, terminal.screen
    assert moved.sh("cat ~/file cache/file").split() == ["kept", "kept"]
    (after,) = transcripts_in(moved)
    assert after == before.replace(session_folder(str(repository.root)), session_folder(str(moved.root)))
    assert json.loads(moved.sh(f"head -1 {AGENT}/sessions/{after}"))["cwd"] == str(moved.root)
    assert [(each["name"], each["state"]) for each in moved.json("runs")["runs"]] == [(run, "passed")]
    assert moved.pibox("exec", "--box", "side", "--", "git", "branch", "--show-current").stdout.strip() == "side"
    moved.pibox("undo", "--yes")
    assert (moved.root / "work.txt").read_text() == "one\n"
    old = Workspace(repository.root, None).name.rpartition("-")[2]
    left = [*docker("ps", "--all", "--format={{.Names}}").split(), *docker("volume", "ls", "--quiet").split()]
    assert [name for name in left if old in name] == [repository.volume], "which the fixture made, and not pibox"
    assert not list(moved.home.glob(f".local/*/pibox/*/*{old}"))
    repository.root.mkdir()  # for the fixture
