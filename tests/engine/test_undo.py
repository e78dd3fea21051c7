"""Real pi does damage in a box, and `undo` takes it back."""

import os
from pathlib import Path

from tests.support.project import AGENT, docker, write_files
from tests.support.servers import eventually
from tests.support.snapshots import tree_of
from tests.support.terminal import Terminal


def agent(project, script, *flags):
    """Returns what pibox said."""
    return project.pibox("pi", *flags, "-p", script).stderr


def changes(answer):
    return {each["path"]: each["change"] for each in answer["changes"]}


def test_an_agent_deletes_everything_and_it_all_comes_back(repository):
    write_files(repository.root, {"secrets/key": "hidden", "node_modules/x": "built", "uncommitted": "draft"})
    repository.local('[box]\nhide = ["secrets"]\nprivate = ["cache"]\n')
    assert repository.json("undo", status=2)["error"]["code"] == "no-snapshot"
    assert "No file in the workspace has changed" in agent(repository, "echo built >cache/x")
    before = tree_of(repository.root)
    del before["node_modules"], before["node_modules/x"]

    # This pi loads while its snapshot is being taken, and has a lot to be saved.
    (repository.root / "large").write_bytes(large := os.urandom(2**26))
    before["large"] = tree_of(repository.root)["large"][0], large
    old_transcript = "ls -t ~/.pi/agent/sessions/*/* | tail -n 1"
    said = agent(repository, f"rm large ;; git reset --hard ;; rm -rf ./* .git .gitignore $({old_transcript})")
    assert "removed from pi's folder" in said.splitlines()[-1]
    assert not (repository.root / "pibox.toml").exists()
    found = repository.json("diff", "--stat")
    assert {changes(found)[name] for name in ("pibox.toml", "ignored.log", "uncommitted", "large")} == {"removed"}
    assert not [path for path in changes(found) if path.startswith(("secrets", "cache", "node_modules"))]
    assert [each["after"] for each in found["branches"] if each["name"] == "main"] == [None]

    repository.sh(f"echo rebuilt >{repository.root}/cache/x")  # a private folder is not undo's to change
    damaged = tree_of(repository.root)
    assert "bring back  ignored.log" in repository.pibox("undo", status=2).stderr
    assert repository.json("undo", "--dry-run")["restored"] is None
    assert tree_of(repository.root) == damaged
    with Terminal(repository, "undo") as terminal:
        terminal.expect("[y/N]")
        terminal.type("y\r")
        terminal.expect("To take that back")
    assert tree_of(repository.root) == before
    assert repository.json("undo", "--home", "--yes")["changes"]
    assert "echo built" in repository.pibox("exec", "--", "sh", "-c", f"cat {AGENT}/sessions/*/*").stdout
    assert repository.pibox("exec", "--", "cat", "cache/x").stdout == "rebuilt\n"

    listed = repository.json("undo", "--list")["snapshots"]
    assert [each["reason"] for each in listed] == ["undo", "undo", "pi", "pi"]
    assert listed[0]["changed"] is None and listed[2]["changed"]["removed"] > 0
    assert f"{listed[2]['changed']['removed']} removed" in repository.pibox("undo", "--list").stdout
    assert repository.json("undo", listed[1]["id"][:6], "--yes")["restored"] == listed[1]["id"]
    assert tree_of(repository.root) == damaged
    assert "snapshots" not in docker("inspect", "--format={{json .Mounts}}", repository.container)


def test_an_agent_in_a_worktree_moves_main_and_destroys_the_repository(repository):
    folder = Path(repository.json("up", "--worktree", "side")["workspace"])
    before = tree_of(repository.root), tree_of(folder)
    script = "echo two >work.txt; git commit -qam two; git update-ref refs/heads/main HEAD"
    assert "main, side changed in git" in agent(repository, script, "--box", "side")
    text = repository.pibox("diff", "--box", "side").stdout
    assert ("+two" in text, "main moved from" in text) == (True, True)
    script = f"rm {repository.root}/.git/HEAD; sleep 1; rm -rf {repository.root}/.git work.txt; true"
    repository.pibox("exec", "--box", "side", "--", "sh", "-c", script, timeout=60)  # the guard must not pause it
    repository.git("status", status=128)
    repository.pibox("undo", "--box", "side", "--yes")
    assert (tree_of(repository.root), tree_of(folder)) == before


def test_undo_refuses_while_pi_works_and_is_finished_after_a_kill(repository):
    write_files(repository.root, {f"many/{number}": "x" for number in range(5000)})
    before = tree_of(repository.root)
    with repository.start("pi", "-p", "rm -r many; touch began ;; forever") as pi:
        eventually((repository.root / "began").exists)
        assert repository.json("undo", "--yes", status=1)["error"]["code"] == "busy"
        assert repository.json("down", "--volume", status=1)["error"]["code"] == "volume-busy"
        with Terminal(repository, "down", "--volume") as down:  # which that pi's snapshot helper must not hinder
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
    assert tree_of(repository.root) == before
    assert f"{repository.container}-snapshots" in repository.json("down", "--snapshots")["volumes"]


def test_a_start_without_a_snapshot_is_never_silent(repository):
    agent(repository, "true")
    with (repository.root / "huge").open("wb") as file:
        file.truncate(11 * 2**30)
    with Terminal(repository, "pi", "touch ran") as terminal:  # this one learns of it while pi loads
        terminal.expect("Continue without a snapshot?")
        assert not (repository.root / "ran").exists()
    assert "is over 10 GiB, so it has no snapshot" in agent(repository, "touch ran")
    assert "started without a snapshot" in repository.pibox("undo", "--yes", status=2).stderr
    (repository.root / "huge").unlink()

    write_files(repository.root, {"pibox.local.toml": "[box]\nsnapshots = false\n"})
    assert "box.snapshots" in repository.pibox("pi", "-p", "true", status=125).stderr
    repository.pibox("trust")
    count = len(repository.json("undo", "--list")["snapshots"])
    assert "pibox:" not in agent(repository, "true")
    assert len(repository.json("undo", "--list")["snapshots"]) == count


def test_a_full_disk_gives_a_warning_and_pi_still_starts(repository):
    options = ["--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=1m,mode=1777"]
    docker("volume", "create", *options, f"{repository.container}-snapshots")
    assert "No snapshot was taken. The disk that holds the snapshots is too full" in agent(repository, "touch ran")
    assert (repository.root / "ran").exists()


def test_a_service_that_has_a_file_open_writes_to_the_one_that_came_back(repository):
    write_files(repository.root, {"data": "first\n"})
    repository.local(
        '[services.db]\nrun = "exec 3>>data; while :; do [ ! -e .go ] || echo more >&3; sleep 0.1; done"\n'
    )
    agent(repository, "echo damage >>data")
    repository.pibox("undo", "--yes")
    write_files(repository.root, {".go": ""})
    eventually(lambda: (repository.root / "data").read_text().startswith("first\nmore\n"))
