"""What checkpoints cover, how exactly `undo` brings it back, and what the store keeps."""

import itertools
import os
import random
import shutil
import socket
import time
from contextlib import closing, suppress
from functools import partial

import pytest

from pibox_entry.snapshots import checkpoint, files, store
from tests.support.project import write_files
from tests.support.snapshots import changes, killed_before_step, new_place, not_undone, tree_of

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


@pytest.fixture
def place():
    with new_place() as made:
        yield made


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


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_after_random_changes_undo_gives_the_tree_back_and_can_be_undone(place, seed, everything):
    chance, outside = random.Random(seed), place.root.parent / "outside"
    write_files(outside, dict.fromkeys(NAMES, "not the workspace's"))
    for _ in range(60):
        change_something(place.root, chance, outside)
    time.sleep(0.06 * (seed % 2))  # files that are older than a tick of the clock are compared in another way
    before, untouched = tree_of(place.root), tree_of(outside)
    pi = place.pi()
    assert pi.started["warnings"] == []
    with pi.prompt():
        for _ in range(3):
            with pi.tool():
                for _ in range(10):
                    change_something(place.root, chance, outside)
            if everything:
                change_something(place.root, chance, outside)
    after = tree_of(place.root)
    assert after != before
    undone = place.undo(everything=everything)
    assert (undone["not_undone"], tree_of(place.root)) == ([], before)
    assert place.undo(everything=everything)["saved"] is None
    assert place.undo(snapshot=undone["saved"])["not_undone"] == []
    assert (tree_of(place.root), tree_of(outside)) == (after, untouched)


@pytest.mark.matrix
def test_a_kill_at_any_step_leaves_the_old_state_or_one_that_the_next_command_finishes(place):
    place.sh("mkdir -p d/e ro; echo 1 >d/e/f; echo 2 >g; echo 3 >ro/h; chmod 555 ro; ln -s g link")
    place.sh("git init -q -b main; git add .; git commit -qm one")
    wanted, outcomes = place.state(), set()
    damage = "rm -r d link; echo x >d; echo y >>g; mkdir n; echo z >n/z; chmod 755 ro; rm ro/h; chmod 555 ro"
    for number in itertools.count():
        if place.state() == wanted:
            place.agent_does(f"{damage}; git add -A; git commit -qm {number}")
        damaged = place.state()
        if not killed_before_step(number, partial(place.undo, attempt=str(number))):
            assert place.ask("finish", part="workspace", attempt=str(number))["saved"], "it is known as completed"
            break
        was_half_done = place.state() not in (wanted, damaged)
        finished = place.ask("finish", part="workspace", attempt=str(number))
        assert (place.state(), finished.get("not_undone", [])) == (wanted if finished else damaged, [])
        if was_half_done:
            place.undo(snapshot=finished["saved"])
            assert place.state() == damaged
        outcomes.add("half done" if was_half_done else place.state() == wanted)
    assert outcomes == {"half done", True, False}


def test_what_is_left_out_is_neither_stored_nor_touched(place):
    place.left_out = ["secret.env", "cache"]
    left_out = ["secret.env", "secret.env~", "cache/x", "web/node_modules/x", ".venv/pyvenv.cfg"]
    write_files(place.root, {**dict.fromkeys(left_out, "not stored"), "env/prod": "is stored", "target/notes": "old"})
    write_files(place.agent, {"auth.json": "not stored"})
    pi = place.pi()
    with pi.prompt(), pi.tool():
        made = [*left_out, "env/prod", "target/notes", "new/node_modules/x", "new/y", "env/pyvenv.cfg"]
        write_files(place.root, dict.fromkeys(made, "new"))
    assert pi.ask("summary", session=pi.id)["left_out"] == [".venv", "web/node_modules"]
    stored = b"".join(path.read_bytes() for path in place.store.glob("checkpoints*"))
    assert (b"is stored" in stored, b"not stored" in stored) == (True, False)
    undone = place.undo()
    assert changes(undone) == {
        "env/prod": "modified",
        "env/pyvenv.cfg": "added",
        "new/y": "added",
        "target/notes": "modified",
    }
    assert undone["left_out"] == ["new/node_modules"]
    assert {(place.root / path).read_text() for path in [*left_out, "new/node_modules/x"]} == {"new"}
    assert place.undo("web/node_modules/x")["error"]["code"] == "left-out"


def test_hiding_a_path_or_showing_it_again_is_no_change(place):
    place.sh("echo old >key")
    place.agent_does("echo new >key")
    place.left_out = ["key"]
    place.sh(": >key")
    assert (place.diff()["changes"], place.undo()["saved"]) == ([], None)
    place.pi().end()
    place.left_out = []
    assert place.diff(everything=True)["changes"] == []


def test_what_is_left_out_is_kept_when_its_folder_has_been_renamed(place):
    write_files(place.root, dict.fromkeys(["web/node_modules/x", "web/code"], "only copy"))
    place.agent_does("mv web front")
    assert changes(place.diff()) == {"front/code": "added", "web/code": "removed"}
    assert place.undo()["left_out"] == ["front/node_modules", "web/node_modules"]
    assert place.sh("cat web/code front/node_modules/x") == "only copy" * 2


@pytest.mark.parametrize(
    "repository", ["git init -q", "git init -q; git update-index --index-version 4", "git init -q test", ""]
)
def test_a_folder_with_tracked_files_cannot_be_built_again(place, repository):
    write_files(place.root, dict.fromkeys(["test/node_modules/fixture", "web/.next/built"], ""))
    place.sh(repository and f"{repository}; git -C test add .")
    place.tracked = [] if repository else ["test/node_modules"]  # as the host lists it for a repository further up
    place.agent_does("rm -r test/node_modules web/.next")
    assert changes(place.undo()) == {"test/node_modules/fixture": "removed"}


def test_a_folder_that_the_agent_only_begins_to_track_is_not_its_to_delete(place):
    place.sh("git init -q; mkdir node_modules; echo 1 >node_modules/x")
    place.agent_does("git add node_modules")
    assert (changes(place.undo()), place.sh("git ls-files; cat node_modules/x")) == ({}, "1")


def test_some_paths_come_back_alone_and_never_through_a_link(place):
    place.sh("mkdir -p src/deep ../outside/deep; echo 1 >src/deep/a; echo 2 >src/b; echo 3 >c")
    place.agent_does("rm -r src; ln -s ../outside src; echo changed >c")
    assert changes(place.undo("src/deep/a")) == {"src": "modified", "src/deep/a": "removed"}
    assert place.sh("cat src/deep/a c; ls src; ls ../outside/deep").split() == ["1", "changed", "deep"]
    assert place.undo("typo")["error"]["code"] == "no-path"
    assert changes(place.undo()) == {"c": "modified", "src/b": "removed"}


def test_a_link_that_appears_in_the_middle_of_an_undo_is_not_followed(place, monkeypatch):
    place.sh("mkdir src ../outside; echo 1 >src/a; echo 1 >z")
    place.agent_does("rm src/a z")
    store_plan = store.Area.store_plan

    def then_swap(area, plan):
        store_plan(area, plan)
        place.sh("[ -L src ] || { rmdir src; ln -s ../outside src; }")

    monkeypatch.setattr(store.Area, "store_plan", then_swap)
    assert [*not_undone(place.undo())] == ["src/a"]
    assert place.sh("ls ../outside; cat z") == "1"


def test_a_hard_link_comes_back_and_one_to_a_file_outside_is_not_written_through(place):
    place.sh("echo 1 >a; ln a twin; echo 2 >b; echo theirs >../outside")
    place.agent_does("rm twin b; ln ../outside b")
    place.undo()
    assert (place.root / "a").samefile(place.root / "twin")
    assert place.sh("cat b ../outside").split() == ["2", "theirs"]


def test_what_the_agent_has_locked_is_opened_and_what_was_locked_before_is_named(place):
    place.sh("mkdir d; echo 1 >d/a; echo 2 >closed; chmod 0 closed")
    before, pi = tree_of(place.root), place.pi()
    assert pi.started["warnings"] == ["No checkpoint has closed. Permission denied."]
    pi.does("echo 3 >d/a; mkdir n; : >n/x; chmod 0 d/a d n")
    assert place.diff()["unreadable"] == ["closed", "d", "n"]
    assert (place.undo()["not_undone"], tree_of(place.root)) == ([], before)


def test_what_the_agent_only_makes_readable_is_not_its_own(place):
    place.sh("mkdir d; echo 1 >d/mine; chmod 0 d")
    place.agent_does("chmod 700 d")
    assert (changes(place.undo()), place.sh("chmod 700 d; cat d/mine")) == ({"d/": "modified"}, "1")


def test_a_very_deep_tree_comes_and_goes(place):
    place.agent_does(f"mkdir -p {'d/' * 1200}", "rm -r d; touch a")
    assert changes(place.undo()) == {"a": "added"}


def test_one_bad_path_never_blocks_the_rest(place):
    place.sh("for name in x y log; do echo 1 >$name; done")
    place.agent_does("rm x y; mkdir -p x/node_modules/kept; echo 2 >>log")
    with (place.root / "log").open("a"), socket.socket(socket.AF_UNIX) as server:
        server.bind(str(place.root / "socket"))
        left = not_undone(place.undo())
    assert ("node_modules" in left.pop("x"), "open for writing" in left.pop("log"), left) == (True, True, {})
    assert place.sh("cat y log; ls x/node_modules").split() == ["1", "1", "2", "kept"]
    assert changes(place.undo()) == {"log": "modified"}


def test_a_file_that_comes_and_goes_during_a_checkpoint_is_passed_over(place, monkeypatch):
    place.sh("echo 1 >a; echo 1 >temporary")
    opened = files.opened
    monkeypatch.setattr(files, "opened", lambda path: (place.sh("rm -f temporary"), opened(path))[1])
    place.agent_does("rm a")
    assert (changes(undone := place.undo(everything=True)), undone["not_undone"]) == ({"a": "removed"}, [])


def test_the_patch_applies_and_the_rest_is_listed(place):
    place.sh("""git init -q -b main; printf 'a\\r\\nb' >text; echo 1 >gone; echo 1 >tool; printf '\\0a' >binary
        echo '{"scripts": {"test": "a"}}' >package.json; mkdir lib; echo '{"version": "1"}' >lib/package.json
        git add .; git commit -qm one; git branch old; git pack-refs --all; cp -a . ../copy""")
    pi = place.pi()
    pi.does("""printf 'a\\r\\n\\377' >text; rm gone; chmod +x tool; printf '\\0b' >binary; ln -s text 'é link'
        echo '{"scripts": {"test": "b"}}' >package.json; echo '{"version": "2"}' >lib/package.json
        mkdir -p .github/workflows empty; echo 1 >.github/workflows/ci.yml; echo '* -diff' >.gitattributes
        git commit -qam two; git branch -qD old; git tag v1""")
    found = place.diff()
    assert (changes(found)["gone"], changes(found)["empty/"]) == ("removed", "added")
    assert found["no_patch"] == {"binary": "binary"}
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
    pi.does("git config core.pager evil; echo evil >.git/hooks/pre-push")
    assert {".git/config", ".git/hooks/pre-push"} < {
        each["path"] for each in place.diff()["changes"] if each["runs_later"]
    }


def test_pis_folder_comes_back_without_costing_a_newer_transcript_or_login(place):
    old = dict.fromkeys(
        ["settings.json", "auth.json", "sessions/a/lost", "sessions/a/grown", "sessions/a/forged"], "old"
    )
    write_files(place.agent, old)
    newer, pi = {"auth.json": "new", "sessions/a/grown": "old and more", "sessions/b/new": "new"}, place.pi()
    with pi.prompt(), pi.tool():
        (place.agent / "sessions/a/lost").unlink()
        write_files(
            place.agent, {**newer, "settings.json": "bad", "sessions/a/forged": "made up", "extensions/x.ts": ""}
        )
    write_files(place.agent, mine := {"AGENTS.md": "mine"})
    assert pi.ask("summary", session=pi.id)["changed_in_home"] == 4
    place.undo(part="home")
    there = {str(path.relative_to(place.agent)): path.read_text() for path in place.agent.rglob("*") if path.is_file()}
    assert there == old | newer | mine


def test_pis_folder_is_followed_to_where_it_was_and_not_to_where_it_leads_now(place):
    place.sh(
        "cd; mkdir dotfiles other; mv .pi/agent dotfiles; ln -s ../dotfiles/agent .pi; echo 1 >.pi/agent/x; : >other/y"
    )
    before = tree_of(place.home)
    place.agent_does("cd; rm -r .pi dotfiles; ln -s other .pi")
    assert (place.undo(part="home")["not_undone"], tree_of(place.home)) == ([], before)


@pytest.mark.parametrize(("limit", "words"), [("SIZE_LIMIT", "GiB"), ("FILE_LIMIT", "has over 5 files")])
def test_a_workspace_past_a_limit_is_named_and_no_older_session_passes_for_it(place, monkeypatch, limit, words):
    monkeypatch.setattr(checkpoint, limit, 5)
    first = place.agent_does("mkdir data; for name in 1 2 3 4 5 6 7 8 9; do echo 12345 >data/$name; done")
    message = place.pi().started["error"]["message"]
    assert words in message and message.endswith(f"{place.root}/data.")
    assert "ran without a checkpoint of the workspace" in place.undo()["error"]["message"]
    assert len(place.undo(snapshot=first)["changes"]) == 9


def test_a_huge_file_of_the_agents_is_deleted_without_being_read_and_one_of_the_users_stays(place):
    place.sh("truncate -s 200G mine; echo 1 >a")
    pi = place.pi()
    assert pi.started["warnings"] == ["No checkpoint has mine. With it, the workspace is over 10 GiB."]
    pi.does("truncate -s 200G sparse; rm a")
    undone = place.undo()
    assert (changes(undone), undone["lost"]) == ({"a": "removed", "sparse": "added"}, ["sparse"])
    pi.does("echo 1 >mine")
    assert not_undone(place.undo()) == {"mine": "No checkpoint has its earlier content."}
    place.sh("truncate -s 200G later")
    assert "later" in not_undone(place.undo(everything=True)) and (place.root / "later").exists()


def test_a_large_file_is_saved_before_each_prompt_and_before_an_undo(place):
    make = "truncate -s 33M large; echo {} >>large".format
    pi = place.pi()
    first, second = pi.does(make("first")), pi.does(make("second"))
    undone = place.undo(snapshot=second)
    assert place.sh("tail -c 6 large") == "first"
    place.undo(snapshot=undone["saved"])
    assert place.sh("tail -c 7 large") == "second"
    place.undo(snapshot=second)
    assert (changes(place.undo(snapshot=first)), os.listdir(place.root)) == ({"large": "added"}, [])


def test_on_a_full_disk_no_session_starts_and_an_undo_still_works(place, monkeypatch):
    place.sh("echo 1 >a")
    pi = place.pi()
    monkeypatch.setattr(checkpoint, "ROOM_FOR_SMALL", 2**60)
    pi.does("rm a; echo large >log")
    assert "too full" in place.pi().started["error"]["message"]
    assert (place.undo(snapshot=pi.id)["lost"], os.listdir(place.root)) == (["log"], ["a"])


def days_later(place, days):
    with closing(store.Store(str(place.store))) as opened, opened.locked():
        opened.expire(time.time() + days * store.DAY)
    return b"".join(path.read_bytes() for path in place.store.glob("checkpoints*"))


def test_only_time_deletes_a_session_and_never_one_that_is_open(place):
    place.sh("echo the-key >.env; head -c 2000000 /dev/urandom >large")
    open_one = place.pi()
    open_one.does("rm .env large")
    for number in range(40):
        place.agent_does(f"echo {number} >short")
    days_later(place, 29)
    assert len(place.ask("list")["snapshots"]) == 41
    assert b"the-key" in days_later(place, 31)
    assert [each["id"] for each in place.ask("list")["snapshots"]] == [open_one.id]
    assert changes(place.diff()) == {".env": "removed", "large": "removed"}
    open_one.end()
    stored = days_later(place, 31)
    assert (b"the-key" in stored, len(stored) < 2**18, place.ask("list")["snapshots"]) == (False, True, [])


def test_expiry_keeps_what_a_newer_session_needs(place, monkeypatch):
    place.sh("echo 1 >shared; echo old-version >a")
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: 1e9)
        place.agent_does("echo 2 >a")
    place.agent_does("rm a shared")
    assert b"old-version" not in days_later(place, 0)
    place.undo()
    assert place.sh("cat a shared").split() == ["2", "1"]


def test_a_damaged_piece_is_never_written(place):
    place.sh("echo 1 >a; echo 2 >b")
    place.agent_does("echo 3 >a; rm b")
    with closing(store.Store(str(place.store))) as opened, opened.locked():
        opened.sql.execute("UPDATE pieces SET data = ? WHERE data = ?", [b"9\n", b"1\n"])
    assert not_undone(place.undo()) == {"a": "Its saved content is damaged."}
    assert place.sh("cat a b").split() == ["3", "2"]
