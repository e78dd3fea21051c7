"""What a snapshot covers, and what `diff` and `undo` make of it. restic is real."""

import itertools
import os
import random
import shutil
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from devtools.programs import from_conda
from pibox_entry.snapshots import store, taking
from tests.support import world
from tests.support.project import run, write_files
from tests.support.snapshots import UID, Place, quick_repository, tree_of, unprivileged

NAMES = (
    "a",
    "b",
    "sub",
    "with space",
    "new\nline",
    "*",
    "[x]",
    "back\\slash",
    "$HOME",
    "-rf",
    "é",
    "\udcff",
    "#c",
    "!d",
)


@pytest.fixture(scope="module")
def template():
    with tempfile.TemporaryDirectory() as made:
        os.chmod(made, 0o755)
        quick_repository(program := shutil.copy(from_conda("restic"), made), Path(made, "empty"))
        yield program, Path(made, "empty")


@pytest.fixture
def place(template):
    with tempfile.TemporaryDirectory() as made:
        place = Place(Path(made).resolve(), template[0])
        shutil.copytree(template[1], place.store / "restic")
        run("chown", "-R", UID, made)
        with unprivileged():
            yield place


def changes(answer):
    return {each["path"]: each["change"] for each in answer["changes"]}


def change_something(top, chance, outside):
    paths = [top / path for path in sorted(tree_of(top))]
    path, folder = (
        chance.choice(paths),
        chance.choice([each for each in paths if each.is_dir() and not each.is_symlink()]),
    )
    new, is_plain = folder / chance.choice(NAMES), path.is_file() and not path.is_symlink()

    def remove():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def same_size_and_time():
        before = path.stat()
        path.write_bytes(chance.randbytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    steps = [
        *[lambda: os.path.lexists(new) or new.write_bytes(chance.randbytes(chance.choice([0, 5, 5, 70_000])))] * 3,
        *[new.mkdir] * 2,
        lambda: new.symlink_to(chance.choice([outside, "nowhere", "..", "\udcfe"])),
        lambda: os.mkfifo(new),
        lambda: is_plain and os.link(path, new),
        lambda: is_plain and same_size_and_time(),
        lambda: path.is_symlink() or path.chmod(chance.choice([0o700, 0o555, 0o755, 0o2750])),
        lambda: path == top or path.rename(new),
        lambda: path == top or remove(),
        lambda: path == top or (remove(), path.symlink_to(outside)),
        lambda: path == top or (remove(), path.mkdir()),
    ]
    with suppress(OSError):  # such as a name that is taken, or a folder that is read-only
        chance.choice(steps)()


@pytest.mark.parametrize("seed", range(8))
def test_after_random_changes_undo_gives_the_tree_back_and_can_be_undone(place, seed):
    chance, outside = random.Random(seed), place.root.parent / "outside"
    write_files(outside, dict.fromkeys(NAMES, "not the workspace's"))
    for _ in range(60):
        change_something(place.root, chance, outside)
    time.sleep(0.06 * (seed % 2))  # files that are older than a tick of the clock are compared in another way
    before, untouched = tree_of(place.root), tree_of(outside)
    assert place.take()["warnings"] == []
    for _ in range(30):
        change_something(place.root, chance, outside)
    after = tree_of(place.root)
    assert after != before
    undone = place.undo()
    assert (undone["failures"], tree_of(place.root)) == ([], before)
    assert place.undo()["saved"] is None
    assert "error" not in (redone := place.undo(snapshot=undone["saved"])), redone["error"]
    assert (tree_of(place.root), tree_of(outside)) == (after, untouched)


@pytest.mark.matrix
def test_a_kill_at_any_step_leaves_the_old_tree_or_one_that_the_next_command_finishes(place):
    place.sh("mkdir -p d/e ro; echo 1 >d/e/f; echo 2 >g; echo 3 >ro/h; chmod 555 ro; ln -s g link")
    wanted, outcomes = tree_of(place.root), set()
    place.take()
    damage = "rm -r d link; echo x >d; echo y >>g; mkdir n; echo z >n/z; chmod 755 ro; rm ro/h; chmod 555 ro"
    for number in itertools.count():
        if tree_of(place.root) == wanted:
            place.sh(damage)
        damaged = tree_of(place.root)
        if not killed_before_step(number, partial(place.undo, attempt=str(number))):
            assert place.ask("finish", attempt=str(number))["saved"], "a completed undo is known as such"
            break
        was_half_done = tree_of(place.root) not in (wanted, damaged)
        finished = place.ask("finish", attempt=str(number))
        assert tree_of(place.root) == (wanted if finished else damaged)
        if was_half_done and "half done" not in outcomes:
            place.undo(snapshot=finished["saved"])
            assert tree_of(place.root) == damaged
        outcomes.add("half done" if was_half_done else tree_of(place.root) == wanted)
    assert outcomes == {"half done", True, False}


def killed_before_step(number, work):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    try:
        steps = itertools.count()
        world.LISTENERS.append(lambda: next(steps) == number and os._exit(9))
        work()
        os._exit(0)
    finally:
        os._exit(1)


def test_what_is_left_out_is_neither_stored_nor_touched(place):
    place.left_out = ["secret.env", "cache"]
    files = ["secret.env", "cache/x", "web/node_modules/x", ".venv/pyvenv.cfg", "env/prod", "target/notes"]
    write_files(place.root, dict.fromkeys([*files, ".git/refs/heads/node_modules/x"], "old"))
    write_files(place.agent, {"auth.json": "old"})
    place.take()
    listed = place.sh(f"RESTIC_PASSWORD=pibox {place.program} --no-cache -r {place.store}/restic ls latest")
    assert [path for path in [*files, "auth.json"] if path in listed] == ["env/prod", "target/notes"]
    write_files(place.root, dict.fromkeys([*files, "new/node_modules/x", "new/y", "env/pyvenv.cfg"], "new"))
    shutil.rmtree(place.root / ".git")
    assert changes(place.undo()) == {
        "env/prod": "modified",
        "env/pyvenv.cfg": "added",
        "new/y": "added",
        "target/notes": "modified",
    }
    assert {(place.root / path).read_text() for path in [*files[:4], "new/node_modules/x"]} == {"new"}
    assert (place.root / ".git/refs/heads/node_modules/x").exists()
    assert place.undo("web/node_modules/x")["error"]["code"] == "left-out"


def test_a_path_that_is_hidden_only_since_the_snapshot_is_not_shown(place):
    place.sh("echo old >key")
    place.take()
    place.left_out = ["key"]
    place.sh(": >key")
    assert (place.diff()["changes"], place.undo()["saved"]) == ([], None)


def test_what_is_left_out_is_kept_when_its_folder_has_been_renamed(place):
    place.left_out = ["web/key", "web/cache"]
    write_files(place.root, dict.fromkeys(["web/key", "web/cache/x", "web/node_modules/x", "web/code"], "only copy"))
    place.take()
    place.sh("mv web front")
    assert changes(place.diff()) == {"front/code": "added", "web/code": "removed"}
    assert place.undo()["kept"] == ["front/cache", "front/key", "front/node_modules"]
    assert place.sh("cat web/code front/key front/cache/x front/node_modules/x") == "only copy" * 4


def test_a_folder_with_tracked_files_cannot_be_built_again(place):
    write_files(place.root, dict.fromkeys(["test/node_modules/fixture", "node_modules/built"], ""))
    place.sh("git init -q; git add test")
    place.take()
    place.sh("rm -r test node_modules")
    assert changes(place.undo()) == {"test/node_modules/fixture": "removed"}


def test_the_branch_of_a_run_and_a_worktree_elsewhere_outlast_an_undo(place):
    place.sh("git init -q -b main; git commit -q --allow-empty -m one")
    place.take()
    place.sh("""git branch pibox/run $(git commit-tree -p main -m run main^{tree}); git worktree add -q ../theirs
        git -C ../theirs commit -q --allow-empty -m theirs
        git commit -q --allow-empty -m agent; git worktree add -q own""")
    undone = place.undo()
    assert undone["kept"] == ["pibox/run", "theirs", "worktree theirs"]
    assert [each["name"] for each in undone["branches"]] == ["main", "own", "worktree own"]
    subjects = place.sh(
        "git fsck --no-dangling; git -C ../theirs log -1 --format=%s; git log --all --format=%s"
    ).split()
    assert (subjects[0], sorted(subjects[1:])) == ("theirs", ["one", "run", "theirs"])
    assert place.undo()["saved"] is None


def test_a_commit_in_a_submodule_is_named(place):
    place.sh("""git init -q ../lib; git -C ../lib commit -q --allow-empty -m one; git init -q
        git -c protocol.file.allow=always submodule add -q "$PWD/../lib" vendor/lib""")
    place.take()
    place.sh("git -C vendor/lib commit -q --allow-empty -m two")
    assert [each["name"] for each in place.diff()["branches"]] == ["submodule vendor/lib"]


def test_some_paths_come_back_alone_and_never_through_a_link(place):
    place.sh("mkdir -p src/deep ../outside/deep; echo 1 >src/deep/a; echo 2 >src/b; echo 3 >c")
    place.take()
    place.sh("rm -r src; ln -s ../outside src; echo changed >c")
    assert changes(place.undo("src/deep/a")) == {"src": "modified", "src/deep/a": "removed"}
    assert place.sh("cat src/deep/a c; ls src; ls ../outside/deep").split() == ["1", "changed", "deep"]
    assert place.undo("typo")["error"]["code"] == "no-path"


def test_a_hard_link_comes_back_and_one_to_a_file_outside_is_not_written_through(place):
    place.sh("echo 1 >a; ln a twin; echo 2 >b; echo theirs >../outside")
    place.take()
    place.sh("rm twin b; ln ../outside b")
    place.undo()
    assert (place.root / "a").samefile(place.root / "twin")
    assert place.sh("cat b ../outside").split() == ["2", "theirs"]


def test_what_the_agent_has_locked_is_opened_and_what_was_locked_before_is_named(place):
    place.sh("mkdir d; echo 1 >d/a; echo 2 >closed; chmod 0 closed")
    before = tree_of(place.root)
    assert "closed, which you have no permission" in place.take()["warnings"][0]
    place.sh("echo 3 >d/a; mkdir n; : >n/x; chmod 0 d/a d n")
    assert place.diff()["unreadable"] == ["d", "n"]
    assert (place.undo()["failures"], tree_of(place.root)) == ([], before)


def test_a_file_that_has_become_a_folder_with_unsaved_files_is_reported(place):
    place.sh("echo 1 >x; echo 1 >y")
    place.take()
    place.sh("rm x y; mkdir -p x/node_modules/kept")
    (failure,) = place.undo()["failures"]
    assert "x is kept" in failure
    assert place.sh("cat y; ls x/node_modules").split() == ["1", "kept"]


def test_the_patch_applies_and_the_rest_is_listed(place):
    place.sh("""git init -q -b main; printf 'a\\r\\nb' >text; echo 1 >gone; echo 1 >tool; printf '\\0a' >binary
        echo '{"scripts": {"test": "a"}}' >package.json; mkdir lib; echo '{"version": "1"}' >lib/package.json
        git add .; git commit -qm one; git branch old; git pack-refs --all; cp -a . ../copy""")
    place.take()
    place.sh("""printf 'a\\r\\n\\377' >text; rm gone; chmod +x tool; printf '\\0b' >binary; ln -s text 'é link'
        echo '{"scripts": {"test": "b"}}' >package.json; echo '{"version": "2"}' >lib/package.json
        mkdir -p .github/workflows empty; echo 1 >.github/workflows/ci.yml; echo '* -diff' >.gitattributes
        git commit -qam two; git branch -qD old; git tag v1""")
    found = place.diff()
    assert (changes(found)["gone"], changes(found)["empty/"], found["no_patch"]) == (
        "removed",
        "added",
        {"binary": "binary"},
    )
    assert [each["path"] for each in found["changes"] if each["runs_later"]] == [
        ".github/workflows/ci.yml",
        "package.json",
    ]
    assert [(each["name"], bool(each["before"]), bool(each["after"])) for each in found["branches"]] == [
        ("main", True, True),
        ("old", True, False),
        ("tag v1", False, True),
    ]
    (place.home / "patch").write_bytes(os.fsencode(found["patch"]))
    place.sh("cd ../copy; git apply ~/patch; cp ../work/binary .; mkdir empty; diff -r -x .git . ../work; test -x tool")
    place.sh("git config core.pager evil; echo evil >.git/hooks/pre-push")
    assert {".git/config", ".git/hooks/pre-push"} < {
        each["path"] for each in place.diff()["changes"] if each["runs_later"]
    }


def test_many_files_come_back(place):
    write_files(place.root, {f"{folder}/{name}": "x" for folder in range(4) for name in range(100)})
    before = tree_of(place.root)
    place.take()
    place.sh("rm -r *")
    assert (len(place.undo()["changes"]), tree_of(place.root)) == (400, before)


def test_pis_folder_comes_back_without_costing_a_newer_transcript_or_login(place):
    files = dict.fromkeys(
        ["settings.json", "auth.json", "sessions/a/lost", "sessions/a/grown", "sessions/a/forged"], "old"
    )
    write_files(place.agent, files)
    place.take()
    (place.agent / "sessions/a/lost").unlink()
    newer = {"auth.json": "new", "sessions/a/grown": "old and more", "sessions/b/new": "new"}
    write_files(place.agent, {**newer, "settings.json": "bad", "sessions/a/forged": "made up", "extensions/x.ts": ""})
    place.undo(part="home")
    there = {str(path.relative_to(place.agent)): path.read_text() for path in place.agent.rglob("*") if path.is_file()}
    assert there == files | newer


def test_pis_folder_is_followed_to_where_it_was_and_not_to_where_it_leads_now(place):
    place.sh(
        "cd; mkdir dotfiles other; mv .pi/agent dotfiles; ln -s ../dotfiles/agent .pi; echo 1 >.pi/agent/x; : >other/y"
    )
    before = tree_of(place.home)
    place.take()
    place.sh("cd; rm -r .pi dotfiles; ln -s other .pi")
    assert (place.undo(part="home")["failures"], tree_of(place.home)) == ([], before)


@pytest.mark.parametrize(("limit", "words"), [("SIZE_LIMIT", "GiB"), ("FILE_LIMIT", "has over 5 files")])
def test_a_workspace_past_a_limit_is_named_and_no_older_snapshot_passes_for_it(place, monkeypatch, limit, words):
    place.take()
    write_files(place.root, {f"data/{name}": "12345" for name in range(9)})
    monkeypatch.setattr(taking, limit, 5)
    taken = place.take()
    assert taken["parts"] == ["home"]
    assert words in taken["warnings"][0]
    assert taken["warnings"][0].endswith(f"{place.root}/data.")
    assert "does not include the workspace" in place.undo()["error"]["message"]


def test_on_a_full_disk_there_is_an_error_and_an_undo_changes_nothing(place, monkeypatch):
    place.take()
    place.sh("echo 1 >new")
    monkeypatch.setattr(taking, "SPARE_ROOM", 2**60)
    assert "too full" in place.take()["error"]["message"]
    assert "too full" in place.undo()["error"]["message"]
    assert ((place.root / "new").exists(), place.ask("finish")) == (True, {})


def test_the_rule_keeps_the_newest_and_the_first_of_each_day():
    now = 1000.5 * store.DAY
    times = [
        *(now - minute * 60 for minute in range(30)),
        *(now - day * store.DAY - h for day in range(1, 20) for h in (0, 9)),
    ]
    snapshots = [store.Snapshot(str(index), each, "pi", "main", {}) for index, each in enumerate(times)]
    others = [store.Snapshot(f"{days} days", now - days * store.DAY, "pi", "worktree", {}) for days in (59, 61)]
    kept = {each.id for each in [*snapshots, *others]} - {each.id for each in store.expired([*snapshots, *others], now)}
    assert kept == {*map(str, [*range(20), 29, *range(31, 57, 2)]), "59 days"}


def test_pruning_frees_the_space_and_keeps_what_a_newer_snapshot_shares(place, monkeypatch):
    (place.root / "large").write_bytes(os.urandom(2**21))
    write_files(place.agent, {"settings.json": "{}"})
    time.sleep(0.06)
    place.take()
    place.sh("rm large; echo 1 | tee small >~/.pi/agent/settings.json; sleep 0.06")
    place.take()
    monkeypatch.setattr(store, "KEPT_NEWEST", 1)
    monkeypatch.setattr(store, "KEPT_DAILY", 0)
    for _ in range(store.PRUNE_BATCH - 1):
        place.take()
    assert len(place.ask("list")["snapshots"]) == 1
    assert sum(path.stat().st_size for path in place.store.rglob("*") if path.is_file()) < 2**20
    place.sh("rm -r small ~/.pi")
    assert [len(place.undo(part=part)["changes"]) for part in ("workspace", "home")] == [1, 1]
