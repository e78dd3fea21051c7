"""Real pi does damage in a box, and `undo` takes it back."""

import os
import re
from pathlib import Path

import pytest

from tests.support.project import AGENT, docker, write_files
from tests.support.servers import eventually
from tests.support.snapshots import changes, not_undone, tree_of
from tests.support.terminal import Terminal


def agent(project, script, *flags):
    """Returns what pibox said."""
    return project.pibox("pi", *flags, "-p", script).stderr


def state_of(project, folder=None):
    folder = folder or project.root
    files = {path: each for path, each in tree_of(folder).items() if not path.startswith(".git/")}
    asked = (("for-each-ref", "refs/heads"), ("status", "--short", "--branch"), ("fsck", "--no-dangling"))
    return files, [project.git("-C", folder, *words) for words in asked]


@pytest.mark.journey
def test_an_agent_deletes_everything_and_it_all_comes_back(repository):
    write_files(repository.root, {"secrets/key": "hidden", "node_modules/x": "built", "uncommitted": "draft"})
    repository.local('[box]\nhide = ["secrets"]\nprivate = ["cache"]\n')
    assert repository.json("undo", status=2)["error"]["code"] == "no-snapshot"
    said = agent(repository, "echo built >cache/x")
    assert said.endswith("The agent changed no file. Checkpoints leave out node_modules.\n")
    (repository.root / "large").write_bytes(os.urandom(2**26))
    before = state_of(repository)

    old_transcript = "ls -t ~/.pi/agent/sessions/*/* | tail -n 1"
    said = agent(repository, f"rm large ;; git reset --hard ;; rm -rf ./* .git .gitignore $({old_transcript})")
    assert "changed in pi's own folder" in said.splitlines()[-1]
    assert not (repository.root / "pibox.toml").exists()
    found = repository.json("diff", "--stat")
    assert {changes(found)[name] for name in ("pibox.toml", "ignored.log", "uncommitted", "large")} == {"removed"}
    assert not [path for path in changes(found) if path.startswith(("secrets", "cache", "node_modules"))]
    assert [each["after"] for each in found["branches"] if each["name"] == "main"] == [None]

    repository.sh(f"echo rebuilt >{repository.root}/cache/x")  # a private folder is not undo's to change
    write_files(repository.root, {"node_modules/x": "built"})
    damaged = tree_of(repository.root)
    assert "bring back  ignored.log" in repository.pibox("undo", status=2).stderr
    assert repository.json("undo", "--dry-run")["restored"] is None
    assert tree_of(repository.root) == damaged
    with Terminal(repository, "undo") as terminal:
        terminal.expect("[y/N]")
        terminal.type("y\r")
        terminal.expect("To take this undo back")
    assert state_of(repository) == before
    assert repository.json("undo", "--home", "--yes")["changes"]
    assert "echo built" in repository.pibox("exec", "--", "sh", "-c", f"cat {AGENT}/sessions/*/*").stdout
    assert repository.pibox("exec", "--", "cat", "cache/x").stdout == "rebuilt\n"

    listed = repository.json("undo", "--list")["snapshots"]
    assert [each["reason"] for each in listed] == ["undo", "undo", "pi", "pi"]
    assert [(each["text"][:8], each["changed"]) for each in listed[2]["prompts"]] == [
        ("rm large", listed[2]["changed"])
    ]
    assert f"{listed[2]['changed']['removed']} removed" in repository.pibox("undo", "--list").stdout
    assert repository.json("undo", listed[1]["id"][:6], "--yes")["restored"] == listed[1]["id"]
    assert [path for path in tree_of(repository.root) if path not in damaged and ".git/" not in path] == []
    assert "snapshots" not in docker("inspect", "--format={{json .Mounts}}", repository.container)


@pytest.mark.journey
def test_the_user_works_in_the_middle_of_a_prompt_and_beside_a_second_pi(repository, model, monkeypatch):
    def the_user_commits():
        if (repository.root / "first").exists() and not (repository.root / "mine").exists():
            eventually(lambda: "first" in changes(repository.json("diff", "--stat")))
            write_files(repository.root, {"mine": "mine\n"})
            repository.git("add", "mine")
            repository.git("commit", "--message=mine")

    with Terminal(repository, "pi") as other:
        other.expect("[Extensions]")
        with monkeypatch.context() as patch:
            patch.setattr(model, "think", the_user_commits)
            said = agent(repository, "touch first ;; rm work.txt; pi -p 'touch childs'")
        session = re.search(r"`pibox undo (\w+)`", said)[1]
        repository.pibox("exec", "--", "sh", "-c", "pi -p 'touch from-a-shell'; pi -p ls")
        assert changes(repository.json("undo", "--yes")) == {"from-a-shell": "added"}
        assert "to 1 file" in repository.pibox("undo", session, "--yes", "--", "first").stdout
        undone = repository.json("undo", session, "--yes")
    assert (changes(undone), undone["kept"]) == ({"childs": "added", "work.txt": "removed"}, ["mine", "main"])
    assert repository.git("status", "--short") == ""

    agent(repository, "echo agent >work.txt; rm mine")
    write_files(repository.root, {"work.txt": "mine\n"})
    assert [*not_undone(repository.json("undo", "--yes", status=1))] == ["work.txt"]
    assert (repository.root / "mine").exists()


def test_inside_pi_undo_and_going_back_put_the_files_back(repository):
    def prompt(name):
        terminal.type(f"touch {name}; echo made-$((1+1))-{name}\r")
        terminal.expect(f"Done. made-2-{name}")

    def accept(question, gone):
        terminal.expect(question)
        terminal.expect(f"delete {gone}")
        terminal.type("\r")
        eventually(lambda: not (repository.root / gone).exists())

    with Terminal(repository, "pi") as terminal:
        terminal.expect("[Extensions]")
        for name in ("one", "two", "three"):
            prompt(name)
        terminal.type("/undo\r")
        accept("Undo what", "three")
        terminal.expect("The changes are undone")
        assert (repository.root / "two").exists()
        prompt("four")
        terminal.type("/fork\r")
        terminal.expect("Fork from")
        terminal.type("\r")
        accept("Put the files back too?", "four")
        terminal.expect("Forked")
        terminal.type("\x03/tree\r")
        terminal.expect("Session Tree")
        terminal.type("user touch one;")
        terminal.type("\r")
        terminal.expect("No summary")
        terminal.type("\r")
        accept("Put the files back too?", "two")
    assert repository.git("status", "--short") == ""


def test_a_git_setting_that_an_undo_brings_back_is_not_taken_for_the_users(repository):
    """A checkpoint may have caught the agent's setting before the guard did. A new guard cannot tell the two apart."""
    for is_down in (False, True):
        repository.pibox("down")
        repository.git("init", "--quiet", "lib")
        with (repository.root / "lib/.git/config").open("a") as config:
            config.write(f"[core]\nfsmonitor = evil-{is_down}\n")
        agent(repository, "rm -r lib")
        repository.pibox("down")
        if not is_down:
            repository.pibox("up")
        repository.pibox("undo", "--yes")
        eventually(lambda: "fsmonitor" not in repository.git("-C", "lib", "config", "--list"))
        assert f"evil-{is_down}" in (repository.root / "lib/.git/config").read_text()


def test_an_agent_in_a_worktree_moves_main_and_destroys_the_repository(repository):
    folder = Path(repository.json("up", "--worktree", "side")["workspace"])
    before = state_of(repository), state_of(repository, folder)
    script = "echo two >work.txt; git commit -qam two; git update-ref refs/heads/main HEAD"
    assert "main, side changed in git" in agent(repository, script, "--box", "side")
    text = repository.pibox("diff", "--box", "side").stdout
    assert ("+two" in text, "main moved from" in text) == (True, True)
    script = f"rm {repository.root}/.git/HEAD; sleep 1; rm -rf {repository.root}/.git work.txt; true"
    repository.pibox("exec", "--box", "side", "--", "sh", "-c", script, timeout=60)  # the guard must not pause it
    repository.git("status", status=128)
    repository.pibox("undo", "--box", "side", "--all", "--yes")
    assert (state_of(repository), state_of(repository, folder)) == before


def test_undo_refuses_while_a_prompt_works_and_is_finished_after_a_kill(repository):
    write_files(repository.root, {f"many/{number}": "x" for number in range(5000)})
    before = state_of(repository)
    with repository.start("pi", "-p", "rm -r many; touch began; sleep 600") as pi:
        eventually((repository.root / "began").exists)
        assert repository.json("undo", "--yes", status=1)["error"]["code"] == "busy"
        assert repository.json("down", "--volume", status=1)["error"]["code"] == "volume-busy"
        with Terminal(repository, "down", "--volume") as down:  # which the keeper must not hinder
            down.expect("[y/N]")
            down.type("y\r")
            down.expect("Removed")
        pi.communicate(timeout=60)
    with repository.start("undo", "--yes") as undo:
        helper = eventually(lambda: docker("ps", "--quiet", f"--filter=volume={repository.container}-snapshots"))
        eventually((repository.root / "many").exists)
        undo.kill()
        docker("kill", helper, status=None)
    repository.pibox("exec", "--", "true")
    assert state_of(repository) == before
    assert f"{repository.container}-snapshots" in repository.json("down", "--snapshots")["volumes"]


def test_without_a_checkpoint_pi_does_nothing_unless_the_user_says_so(repository):
    options = ["--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=24m,mode=1777"]
    docker("volume", "create", *options, f"{repository.container}-snapshots")
    agent(repository, "rm work.txt; head -c 30M /dev/urandom >log")
    keeper = f"{repository.container}-keeper"
    docker("exec", keeper, "sh", "-c", "cat /dev/zero >/run/pibox/snapshots/full", status=1)
    assert changes(repository.json("undo", "--yes")) == {"log": "added", "work.txt": "removed"}

    write_files(repository.root, {"new": "mine"})
    assert "too full" in repository.pibox("pi", "-p", "touch ran", status=125).stderr
    with Terminal(repository, "pi", "touch ran") as terminal:
        terminal.expect("Continue without checkpoints?")
        assert not (repository.root / "ran").exists()
        terminal.type("\r")
        eventually((repository.root / "ran").exists)
    assert "ran without a checkpoint" in repository.pibox("undo", "--yes", status=2).stderr
    docker("kill", keeper)
    said = docker(
        "exec", f"--user={os.getuid()}", repository.container, "sh", "-c", "pi -p 'touch ran' 2>&1", status=125
    )
    assert "run `pibox up`" in said

    write_files(repository.root, {"pibox.local.toml": "[box]\nsnapshots = false\n"})
    assert "box.snapshots" in repository.pibox("pi", "-p", "true", status=125).stderr
    repository.pibox("trust")
    repository.pibox("recreate")
    assert "pibox:" not in agent(repository, "true")


def test_a_service_that_has_a_file_open_writes_to_the_one_that_came_back(repository):
    write_files(repository.root, {"data": "first\n"})
    repository.local(
        '[services.db]\nrun = "exec 3>>data; while :; do [ ! -e .go ] || echo more >&3; sleep 0.1; done"\n'
    )
    agent(repository, "echo damage >>data")
    repository.pibox("undo", "--yes")
    write_files(repository.root, {".go": ""})
    eventually(lambda: (repository.root / "data").read_text().startswith("first\nmore\n"))
